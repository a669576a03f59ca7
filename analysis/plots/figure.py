"""The common chart style, and rendering to PNG, SVG, PDF and self-contained HTML."""

from dataclasses import dataclass
from typing import Any

import altair as alt
import jinja2
import vl_convert

from analysis.plots.sizing import FigureSize, fit_spec, parse_size, set_svg_size
from analysis.tables import Rows
from bidaf.errors import UserError
from bidaf.storage.locations import PathOrUri
from bidaf.storage.outputs import OutputFile, get_format_suffix

CHART_FORMATS = ("png", "svg", "pdf", "html")
CHART_OUTPUT_KIND = "chart"
# The colorblind-safe palette of Okabe and Ito, and three more colors.
PALETTE = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222"),
    *("#7b3294", "#8c6d31", "#a6a600"),
]
GRAY = "#c4c7cc"
SCORE_AXIS_TITLES = {
    "nll": "Dev NLL (lower is better)",
    "f1": "Dev F1, untuned",
    "em": "Dev EM, untuned",
    "tuned_f1": "Dev F1, threshold tuned out of fold",
    "tuned_em": "Dev EM, threshold tuned out of fold",
}
_POINTS_PER_INCH, _PRINT_PPI = 72, 300
_ROUNDING_SCALE = 1.00001  # vl_convert rounds a PNG's size down, such as 1799.9999 pixels.
_STYLE = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": {"gridColor": "#ececec", "labelFontSize": 11, "titleFontSize": 12},
    "axisQuantitative": {"tickCount": 6},
    "legend": {"labelFontSize": 11, "titleFontSize": 12, "labelLimit": 260},
    "title": {"anchor": "start", "fontSize": 14, "subtitleColor": "#555", "offset": 10},
    "mark": {"color": PALETTE[0]},
}
_TEMPLATE_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("analysis"), autoescape=True, undefined=jinja2.StrictUndefined
)


def make_named_data(name: str = "rows") -> alt.NamedData:
    """Return a reference to a dataset of `Figure.from_chart`. Altair would validate inline rows."""
    return alt.NamedData(name=name)


def make_tight_scale(**options: Any) -> alt.Scale:
    """Return a scale that spans only the range of the data."""
    return alt.Scale(zero=False, padding=8, nice=False, **options)


def infer_chart_format(out: PathOrUri) -> str:
    """Return the chart format that the suffix of `out` implies."""
    suffix = get_format_suffix(out).removeprefix(".")
    if suffix not in CHART_FORMATS:
        suffixes = ", ".join(f".{name}" for name in CHART_FORMATS)
        raise UserError(f"{out}: a chart's file name must end in one of {suffixes}.")
    return suffix


def render_html(template: str, figures: dict[str, "Figure"], **values: Any) -> str:
    """Return `template` rendered with `values`, with `figures` and the Vega scripts inlined."""
    specs = {name: figure.spec for name, figure in figures.items()}
    script = vl_convert.javascript_bundle().replace("</script", r"<\/script")  # type: ignore[call-arg]
    return _TEMPLATE_ENVIRONMENT.get_template(template).render(specs=specs, script=script, **values)


@dataclass(frozen=True)
class Figure:
    """A chart. A notebook displays it, and `save` writes it to a file.

    Attributes:
        spec: The Vega-Lite specification, including the data.
        size: The width and height in inches, if `restyle` has set them.
    """

    spec: dict[str, Any]
    size: tuple[float, float] | None = None

    @classmethod
    def from_chart(
        cls, chart: Any, title: str, subtitle: str | list[str], **datasets: Rows
    ) -> "Figure":
        """Return a styled figure of the Altair `chart`, with `datasets` attached by name."""
        spec = chart.properties(title=alt.Title(title, subtitle=subtitle)).to_dict(validate=False)
        return cls(spec | {"config": _STYLE, "datasets": datasets})

    def restyle(self, *, title: str | None = None, size: FigureSize | None = None) -> "Figure":
        """Return a copy with another title or size, such as for a paper.

        Args:
            title: Replaces the title and the subtitle. `""` removes both.
            size: The width and height of the whole figure in inches, as a pair or as `"6.5x2.4"`.
                Labels are then 8 points, legends are below the panels, and a PNG has 300 dpi.

        Raises:
            UserError: `size` is invalid, or too small for the figure's labels.
        """
        spec = dict(self.spec)
        if title is not None:
            spec.pop("title", None)
            spec |= {"title": {"text": str(title)}} if title else {}
        inches = self.size if size is None else parse_size(size)
        return Figure(fit_spec(spec, inches) if inches else spec, inches)

    def _render_svg(self, units_per_inch: int = 1, unit: str = "in") -> str:
        svg = vl_convert.vegalite_to_svg(self.spec, allowed_base_urls=[])
        return set_svg_size(svg, self.size, units_per_inch, unit) if self.size else svg

    def _repr_svg_(self) -> str:
        return self._render_svg()

    def save(self, out: PathOrUri, *, force: bool = False) -> None:
        """Write the chart to a file.

        Args:
            out: A path or URI. Its suffix selects the format: `.png`, `.svg`, `.pdf`, or `.html`
                for an interactive page that needs no network.
            force: Overwrite an existing file that is not an unmodified earlier chart.

        Raises:
            UserError: The suffix is not supported, or the file must not be overwritten.
        """
        content: str | bytes
        match infer_chart_format(out):
            case "png":  # vl_convert reads an SVG's pixels as points.
                scale, ppi = (_ROUNDING_SCALE, _PRINT_PPI) if self.size else (2, _POINTS_PER_INCH)
                content = vl_convert.svg_to_png(self._render_svg(_POINTS_PER_INCH, ""), scale, ppi)
            case "pdf":
                content = vl_convert.svg_to_pdf(self._render_svg(_POINTS_PER_INCH, ""))
            case "svg":
                content = self._render_svg()
            case _:
                title = self.spec.get("title", {}).get("text", "Chart")
                content = render_html("base.html", {"chart": self}, title=title)
        OutputFile(out, CHART_OUTPUT_KIND, force).write(content)
