"""Generates the reference pages: keys.md from the settings classes, api.md from the docstrings."""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import analysis
import bidaf
import bidaf.search
from analysis.comparison import Comparison
from analysis.ensembling.evaluation import EnsembleResult
from analysis.plots.figure import Figure
from bidaf.inference.answers import Prediction, Span
from bidaf.runs.search_config import SearchSettings
from bidaf.search.retraining_summary import Retraining
from bidaf.search.space import SearchSpace
from bidaf.train.settings import TrialSettings

_NOTICE = "<!-- `make docs` generates this page. -->"
_RESULT_CLASSES = Retraining, Prediction, Span, EnsembleResult, Comparison, Figure
_PUBLIC_METHODS = {
    "Predictor": ("ask", "predict"),
    "Run": ("trials_table", "curves_table"),
    "Figure": ("restyle", "save"),
}


def _format_value(value: object) -> str:
    return "`" + json.dumps(value).replace('"', "") + "`"


def render_keys_page() -> str:
    """Return the tables of search keys and trial keys."""
    lines = [
        "# Keys",
        _NOTICE,
        "",
        "[Search files](search-files.md) describes the other keys: `base`, `vectors.NAME`,",
        "`space`, `start_from`, `warm_start`, `grid`, `variants`, `seeds` and `sampler_options`.",
        "[Extending](extending.md) describes `scheduler_options` and `callbacks`.",
        "",
        "## Search",
        "",
        "| Key | Default | Meaning |",
        "|---|---|---|",
    ]
    for key, owner, field, _ in SearchSettings.model_validate({"data": {}}).iter_leaf_fields():
        description = type(owner).model_fields[field].description
        lines.append(f"| `{key}` | {_format_value(getattr(owner, field))} | {description} |")
    lines += ["", "## Trial", "", "| Key | With `base: null` | In `fast` | Meaning |"]
    lines.append("|---|---|---|---|")
    fast_settings = SearchSpace(bidaf.search.load_search("fast")).resolve_settings({})
    for (key, owner, field, _), (_, fast_owner, *_) in zip(
        TrialSettings().iter_leaf_fields(), fast_settings.iter_leaf_fields(), strict=True
    ):
        values = " | ".join(_format_value(getattr(group, field)) for group in (owner, fast_owner))
        lines.append(f"| `{key}` | {values} | {type(owner).model_fields[field].description} |")
    return "\n".join(lines) + "\n"


def _format_signature(function: Callable[..., Any]) -> str:
    """Return the parameters and their defaults, without annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _convert_section(match: re.Match[str]) -> str:
    """Convert one section of a Google-style docstring to Markdown."""
    title, body = match[1], textwrap.dedent(match[2])
    if title != "Returns":
        body = re.sub(r"^(\w+):", r"- `\1`:", body, flags=re.M)
    return f"**{title}**\n\n{body}"


def _iter_entries(name: str, value: Any, heading: str = "###") -> Iterator[str]:
    is_called = value not in (*_RESULT_CLASSES, bidaf.UserError)
    signature = f"`{name}{_format_signature(value)}`\n\n" if is_called else ""
    docstring = re.sub(
        r"^(Args|Attributes|Raises|Returns):\n((?:    .*\n|\n)+)",
        _convert_section,
        f"{inspect.getdoc(value)}\n",
        flags=re.M,
    )
    yield f"{heading} `{name}`\n\n{signature}{docstring}"
    for method_name in _PUBLIC_METHODS.get(name, ()):
        yield from _iter_entries(f"{name}.{method_name}", getattr(value, method_name), "####")


def render_api_page() -> str:
    """Return the reference of the exported names, and of the classes that they return."""
    parts = [f"# Python API\n{_NOTICE}\n\n[Analysis](analysis.md#python) has an example.\n"]
    for module in (bidaf.search, bidaf, analysis):
        parts.append(f"## `{module.__name__}`\n\n{module.__doc__}\n")
        for name in module.__all__:
            parts += _iter_entries(name, getattr(module, name))
    parts.append("## Result types\n")
    for result_class in _RESULT_CLASSES:
        parts += _iter_entries(result_class.__name__, result_class)
    return "\n".join(parts)


PAGE_RENDERERS = {
    Path(__file__).with_name("keys.md"): render_keys_page,
    Path(__file__).with_name("api.md"): render_api_page,
}

if __name__ == "__main__":
    for path, render_page in PAGE_RENDERERS.items():
        path.write_text(render_page())
