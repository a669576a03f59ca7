"""Resizing a chart's panels so that the whole figure, labels included, has a given size."""

import re
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import vl_convert

from bidaf.errors import UserError

Spec = dict[str, Any]
FigureSize = str | tuple[float, float]
_PIXELS_PER_INCH = 96  # As in CSS, so that a label of 11 pixels is printed at 8.25 points.
_MIN_INCHES, _MAX_INCHES = 1, 40
_MIN_PANEL_PIXELS = 40
_MAX_FIT_STEP_COUNT, _TOLERANCE_PIXELS = 6, 3
_TITLE_CHARACTER_PIXELS = {"text": 8, "subtitle": 6}  # Generous mean widths.
_LABEL_CHARACTER_PIXELS, _LEGEND_SYMBOL_PIXELS, _AXIS_PIXELS = 6, 28, 50
_PRINT_STYLE: Spec = {
    "legend": {
        "orient": "bottom",
        "offset": 6,
        "layout": {"bottom": {"direction": "vertical", "margin": 4}},
    },
    "axisQuantitative": {"tickCount": 4, "labelSeparation": 4},
    "concat": {"spacing": 10},
}
_CHILD_KEYS = "hconcat", "concat", "layer"


def parse_size(size: FigureSize) -> tuple[float, float]:
    """Return the width and height in inches of a pair, or of a string `WIDTHxHEIGHT`."""
    try:
        width, height = map(
            float, re.split("[x,]", size.lower()) if isinstance(size, str) else size
        )
        if not all(_MIN_INCHES <= inches <= _MAX_INCHES for inches in (width, height)):
            raise ValueError
    except (TypeError, ValueError):
        raise UserError(
            f"size must be WIDTHxHEIGHT in inches, each from {_MIN_INCHES} to {_MAX_INCHES}, such "
            f"as 6.5x2.4; got {size!r}."
        ) from None
    return width, height


def _map_views(spec: Spec, transform: Callable[[Spec], Spec]) -> Spec:
    """Return `spec` with `transform` applied to it and to each nested view."""
    children = {
        key: [_map_views(child, transform) for child in spec[key]]
        for key in _CHILD_KEYS
        if key in spec
    }
    return transform(spec | children)


def _resize_panels(spec: Spec, panel_size: np.ndarray) -> Spec:
    width, height = panel_size.round().tolist()
    size = {"width": width, "height": height}
    return _map_views(spec, lambda view: view | size if "width" in view else view)


def _wrap_legends(view: Spec, width: float) -> Spec:
    """Return `view` with as many columns in each legend as fit in `width` pixels."""
    encoding = dict(view.get("encoding", {}))
    for name, channel in encoding.items():
        if name in ("color", "shape") and (labels := channel.get("scale", {}).get("domain")):
            entry_width = _LABEL_CHARACTER_PIXELS * max(map(len, labels)) + _LEGEND_SYMBOL_PIXELS
            column_count = max(1, int((width - _AXIS_PIXELS) // entry_width))
            encoding[name] = channel | {
                "legend": channel.get("legend", {}) | {"columns": column_count}
            }
    return view | {"encoding": encoding} if encoding else view


def _count_panels(spec: Spec) -> np.ndarray:
    """Return the number of columns and rows of panels."""
    children = spec.get("hconcat") or spec.get("concat") or []
    count = sum(_count_panels(child)[0] for child in children) or 1
    column_count = min(count, spec.get("columns", count))
    return np.array([column_count, np.ceil(count / column_count)])


def _apply_print_layout(spec: Spec, width: float) -> Spec:
    """Return `spec` with its legends below the panels, and its title wrapped to `width` pixels."""
    spec = _map_views(spec, lambda view: _wrap_legends(view, width))
    config = spec["config"] | {
        name: spec["config"].get(name, {}) | values for name, values in _PRINT_STYLE.items()
    }
    if "title" not in spec:
        return spec | {"config": config}
    title = {
        name: textwrap.wrap(
            text if isinstance(text, str) else " ".join(text),
            int(width // _TITLE_CHARACTER_PIXELS[name]),
        )
        for name, text in spec["title"].items()
    }
    return spec | {"config": config, "title": title}


def _measure_figure(spec: Spec) -> np.ndarray:
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    return np.array(svg.partition('viewBox="0 0 ')[2].partition('"')[0].split(), float)


def set_svg_size(svg: str, inches: tuple[float, float], units_per_inch: int, unit: str) -> str:
    """Return the `svg` of a fitted spec with exactly the size `inches`, stated in `unit`."""
    width, height = (f"{length * units_per_inch:g}{unit}" for length in inches)
    view_box = " ".join(f"{length * _PIXELS_PER_INCH:g}" for length in inches)
    return re.sub(
        r'width=".*?" height=".*?" viewBox=".*?"><rect width=".*?" height=".*?"',
        f'width="{width}" height="{height}" viewBox="0 0 {view_box}">'
        '<rect width="100%" height="100%"',
        svg,
        count=1,
    )


def fit_spec(spec: Spec, inches: tuple[float, float]) -> Spec:
    """Return `spec` resized to `inches`. Vega-Lite's `autosize` cannot fit concatenated views."""
    target, panel_counts = np.array(inches) * _PIXELS_PER_INCH, _count_panels(spec)
    spec, panel_size = _apply_print_layout(spec, target[0]), target / panel_counts
    for _ in range(_MAX_FIT_STEP_COUNT):
        resized = _resize_panels(spec, panel_size)
        excess = _measure_figure(resized) - target
        if abs(excess).max() <= _TOLERANCE_PIXELS:
            return resized
        panel_size = panel_size - excess / panel_counts
        if panel_size.min() < _MIN_PANEL_PIXELS:
            break
    raise UserError(
        f"The figure's labels and legend do not fit in {inches[0]:g}x{inches[1]:g} inches. Use a "
        "larger size, fewer panels, or an empty title."
    )
