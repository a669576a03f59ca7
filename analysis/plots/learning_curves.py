"""The learning curves: training NLL, dev NLL and dev F1 against epochs."""

import itertools
from collections.abc import Container, Sequence
from statistics import fmean
from typing import Any

import altair as alt

from analysis.overfitting_diagnosis import diagnose_overfitting, find_min_nll_evaluation
from analysis.plots.figure import (
    CHART_OUTPUT_KIND,
    GRAY,
    PALETTE,
    Figure,
    infer_chart_format,
    make_named_data,
    make_tight_scale,
)
from analysis.plots.sizing import FigureSize
from analysis.run_collection import RunCollection, RunLocations, TrialView
from analysis.tables import Rows
from bidaf.errors import UserError
from bidaf.formatting import SCORE_TITLES, abbreviate_key, format_params
from bidaf.runs.reader import format_baseline_score
from bidaf.runs.schema import Evaluation
from bidaf.storage.locations import PathOrUri
from bidaf.storage.outputs import OutputFile

MAX_GROUPS = 20
_MAX_PLOTTED_TRIALS, _MAX_POINTS_PER_TRIAL, _COLORED_TRIAL_COUNT = 120, 80, 6
_OTHER_TRIALS_LABEL = "other trials"
_PANEL_TITLES = {
    "train_nll": "Training NLL",
    "nll": "Dev NLL",
    "f1": "Dev F1, untuned",
    "em": "Dev EM, untuned",
    "tuned_f1": "Dev F1, tuned",
    "tuned_em": "Dev EM, tuned",
    "avna": "Dev AvNA, untuned",
    "answerable_f1": "Dev F1, answerable",
    "answerable_em": "Dev EM, answerable",
    "unanswerable_em": "Dev EM, unanswerable",
    "lr": "Learning rate",
}
_NLL_PANELS = "train_nll", "nll"
DEFAULT_PANELS = *_NLL_PANELS, "f1"
_MARKER_SHAPES = {
    "NLL minimum": "triangle-down",
    "best checkpoint": "circle",
    "stopped early": "cross",
}


def _parse_panels(runs: RunCollection, panels: str | Sequence[str]) -> list[str]:
    names = [
        str(name).strip() for name in (panels.split(",") if isinstance(panels, str) else panels)
    ]
    evaluations = [evaluation for view in runs.trial_views for evaluation in view.trial.curve]
    for name in names or [""]:
        if name not in _PANEL_TITLES:
            raise UserError(f"There is no panel {name!r}. Valid: {', '.join(_PANEL_TITLES)}.")
        if all(getattr(evaluation, name) is None for evaluation in evaluations):
            raise UserError(f"No evaluation of {runs.title} records {name}.")
    return list(dict.fromkeys(names))


def _average_columns(evaluations: list[Evaluation], panels: list[str]) -> dict[str, float | None]:
    """Return the mean epoch and `panels` values, rounded. None if an evaluation lacks one."""
    columns = {name: [getattr(e, name) for e in evaluations] for name in ("epochs", *panels)}
    return {
        name: None if None in values else round(fmean(values), 10 if name == "lr" else 4)
        for name, values in columns.items()
    }


def _select_trials(runs: RunCollection, key: str | None) -> dict[TrialView, str]:
    """Return the trials to plot, each with its legend label.

    Without `key`, they are the best trials and an evenly spaced sample of the others. With `key`,
    they are the longest trials of each group.
    """
    if key is None:
        best = {view: f"trial {view.name}" for view in runs.trial_views[:_COLORED_TRIAL_COUNT]}
        others = runs.trial_views[_COLORED_TRIAL_COUNT:]
        stride = len(others) // _MAX_PLOTTED_TRIALS + 1
        return best | dict.fromkeys(others[::stride], _OTHER_TRIALS_LABEL)
    groups = runs.group_by(key)
    if len(groups) > MAX_GROUPS:
        raise UserError(f"{key} has {len(groups)} values; a chart supports at most {MAX_GROUPS}.")
    group_size = _MAX_PLOTTED_TRIALS // len(groups)
    return {
        view: label
        for label, views in groups.items()
        for view in sorted(views, key=lambda view: -view.trial.curve[-1].epochs)[:group_size]
    }


def _build_trial_rows(view: TrialView, group: str, panels: list[str]) -> tuple[Rows, Rows]:
    """Return a trial's curve points and its markers."""
    curve, best = view.trial.curve, view.best_evaluation
    minimum, last = find_min_nll_evaluation(curve), curve[-1]
    trial_fields = {
        "trial": view.name,
        "group": group,
        "settings": format_params(view.trial.params),
        "verdict": diagnose_overfitting(view)["verdict"],
    }

    def make_point(evaluation: Evaluation) -> dict[str, Any]:
        return trial_fields | _average_columns([evaluation], panels)

    def make_markers(evaluation: Evaluation, marker: str, marked_panels: Container[str]) -> Rows:
        point = make_point(evaluation) | {"marker": marker}
        return [point | {"panel": panel} for panel in panels if panel in marked_panels]

    markers = []
    if len(curve) > 1:
        markers += make_markers(minimum, "NLL minimum", ["nll"])
        markers += make_markers(best, "best checkpoint", set(panels) - {*_NLL_PANELS, "lr"})
    if view.status == "stopped":
        markers = [marker for marker in markers if marker["epochs"] != round(last.epochs, 4)]
        markers += make_markers(last, "stopped early", panels)
    elif len(curve) == 1:
        markers += make_markers(last, "best checkpoint", panels)
    stride = len(curve) // _MAX_POINTS_PER_TRIAL + 1
    points = [
        make_point(evaluation)
        for index, evaluation in enumerate(curve)
        if index % stride == 0 or evaluation in (minimum, best, last)
    ]
    return points, markers


def _get_config_without_seed(view: TrialView) -> tuple[Any, ...]:
    epochs = view.run.manifest.search.budget.epochs
    return view.trial.settings | {"train.seed": None}, view.trial.assets, epochs


def _build_seed_mean_rows(runs: RunCollection, key: str, panels: list[str]) -> Rows:
    """Return the mean curve of each group whose trials differ only in seed, at common steps."""
    rows: Rows = []
    for group, views in runs.group_by(key).items():
        configs = list(map(_get_config_without_seed, views))
        if len(views) < 2 or any(config != configs[0] for config in configs):
            continue
        seed_curves = [{point.step: point for point in view.trial.curve} for view in views]
        rows += [
            {"group": group} | _average_columns([curve[step] for curve in seed_curves], panels)
            for step in seed_curves[0]
            if all(step in curve for curve in seed_curves)
        ]
    return rows


def _drop_rows_before(rows: Rows, epochs: float) -> Rows:
    # Evaluations occur at integer steps, so one may be slightly before its nominal epoch.
    return [row for row in rows if row["epochs"] >= 0.99 * epochs]


def _make_color_encoding(groups: list[str], key: str | None) -> alt.Color:
    if len(groups) > len(PALETTE):
        scale = alt.Scale(domain=groups, scheme="tableau20")
    else:
        colors = PALETTE[: len(groups)]
        if key is None and groups[-1] == _OTHER_TRIALS_LABEL:
            colors[-1] = GRAY
        scale = alt.Scale(domain=groups, range=colors)
    legend = alt.Legend(title=abbreviate_key(key) if key else "Best first", symbolOpacity=1)
    return alt.Color("group:N", scale=scale, legend=legend)


def _build_panels(
    names: list[str], color: alt.Color, marker_names: list[str], has_means: bool
) -> dict[str, Any]:
    group_selection = alt.selection_point(name="group", fields=["group"], bind="legend")
    trial_selection = alt.selection_point(name="trial", fields=["trial"])
    is_selected = alt.when(group_selection & trial_selection)
    encodings: dict[str, Any] = {
        "x": alt.X("epochs:Q", title="Epochs"),
        "color": color,
        "opacity": is_selected.then(alt.value(0.9)).otherwise(alt.value(0.1)),
        "tooltip": [
            *(f"{name}:N" for name in ("trial", "verdict", "settings")),
            *(alt.Tooltip(f"{name}:Q", format=".4~r") for name in ("epochs", *names)),
        ],
    }
    shapes = alt.Scale(domain=marker_names, range=[_MARKER_SHAPES[name] for name in marker_names])
    panels: dict[str, Any] = {}
    for name in names:
        y = alt.Y(f"{name}:Q", title=_PANEL_TITLES[name], scale=make_tight_scale())
        points = alt.Chart(make_named_data("points")).encode(y=y, **encodings)
        # The thin lines are a separate layer, so that they are rendered below the others.
        line_widths = {"datum.thin": 0.5 if has_means else 1, "!datum.thin": 1.6}
        lines = [
            points.transform_filter(predicate).mark_line(strokeWidth=width).encode(detail="trial:N")
            for predicate, width in line_widths.items()
        ]
        if has_means:
            means = alt.Chart(make_named_data("means")).mark_line(strokeWidth=2.6)
            lines.append(means.encode(y=y, **encodings | {"tooltip": ["group:N"]}))
        markers = (
            alt.Chart(make_named_data("markers"))
            .transform_filter(alt.datum.panel == name)
            .mark_point(filled=True, size=50)
            .encode(y=y, shape=alt.Shape("marker:N", scale=shapes, title=None), **encodings)
        )
        hover_targets = (
            points.mark_circle(size=110, fillOpacity=0)
            .properties(name=f"points_{name}")
            .add_params(trial_selection, *([] if panels else [group_selection]))
        )
        panels[name] = alt.layer(*lines, markers, hover_targets).properties(width=270, height=260)
    return panels


def _concatenate_panels(panels: dict[str, Any], shares_nll_scale: bool) -> Any:
    """Return the panels side by side. Adjacent NLL panels may share their scale."""
    charts = []
    for is_nll, names in itertools.groupby(panels, _NLL_PANELS.__contains__):
        chart = alt.hconcat(*(panels[name] for name in names))
        charts.append(chart.resolve_scale(y="shared") if is_nll and shares_nll_scale else chart)
    return alt.hconcat(*charts)


def build_learning_curve_figure(
    runs: RunCollection,
    key: str | None = None,
    since: float = 0.0,
    panels: str | Sequence[str] = DEFAULT_PANELS,
) -> Figure:
    """Return the learning curves from epoch `since`, colored by the setting `key` or by trial."""
    labels, panels = _select_trials(runs, key), _parse_panels(runs, panels)
    trial_rows = [
        _build_trial_rows(view, label, panels) for view, label in reversed(labels.items())
    ]
    points = _drop_rows_before([row for rows, _ in trial_rows for row in rows], since)
    markers = _drop_rows_before([row for _, rows in trial_rows for row in rows], since)
    means = _drop_rows_before(_build_seed_mean_rows(runs, key, panels) if key else [], since)
    if not points:
        raise UserError(f"No trial was evaluated at {since:g} epochs or later.")
    thin_groups = {row["group"] for row in means} if key else {_OTHER_TRIALS_LABEL}
    for row in points:
        row["thin"] = row["group"] in thin_groups

    color = _make_color_encoding(list(dict.fromkeys(labels.values())), key)
    marker_names = [
        name for name in _MARKER_SHAPES if any(row["marker"] == name for row in markers)
    ]
    charts = _build_panels(panels, color, marker_names, bool(means))
    count_prefix = "" if len(labels) == len(runs.trial_views) else f"{len(labels)} of "
    subtitle = f"{runs.title}: {count_prefix}{len(runs.trial_views)} trial(s)."
    if means:
        subtitle += " Bold lines are means over seeds."
    if (no_answer_f1 := runs.runs[0].no_answer_f1) is not None:
        subtitle += f" {format_baseline_score(no_answer_f1)}"
    ranking_field = runs.trial_views[0].best_evaluation.get_ranking_field(runs.objective)
    subtitle += f" The best trial was selected by {SCORE_TITLES[ranking_field]}."
    return Figure.from_chart(
        _concatenate_panels(charts, shares_nll_scale=not since),
        "Learning curves",
        subtitle,
        points=points,
        markers=markers,
        means=means,
    )


def curves(
    runs: RunLocations,
    out: PathOrUri | None = None,
    *,
    by: str | None = None,
    since: float = 0.0,
    panels: str | Sequence[str] = DEFAULT_PANELS,
    title: str | None = None,
    size: FigureSize | None = None,
    force: bool = False,
) -> Figure:
    """Plot training NLL, dev NLL and untuned dev F1 against epochs, for up to about 120 trials.

    Args:
        runs: A run (path, URI or `Run`), or a list of runs that have the same dev data.
        out: A file to save the chart to, ending in `.png`, `.svg`, `.pdf` or `.html`. By default
            nothing is written.
        by: A setting to color the curves by, or `"preset"`, `"variant"` or `"run"`. It may have
            at most 20 values. A group whose trials differ only in seed also gets a mean curve.
            By default the 6 best trials are colored.
        since: The first epoch to plot. Omitting the steep start makes a late NLL increase visible.
        panels: The columns of `Run.curves_table` to plot, in order: `train_nll`, `nll`, `f1`, `em`,
            `tuned_f1`, `tuned_em`, `avna`, `answerable_f1`, `answerable_em`, `unanswerable_em`
            or `lr`.
        title: Replaces the title and the subtitle. `""` removes both.
        size: The figure's width and height in inches, as for `Figure.restyle`.
        force: Overwrite an existing file that is not an unmodified earlier chart.

    Returns:
        The `Figure`, which a notebook displays.
    """
    if out:  # Reject an invalid output before reading the runs.
        infer_chart_format(out)
        OutputFile(out, CHART_OUTPUT_KIND, force)
    collection = RunCollection(runs).require_evaluated_trials()
    key = by and collection.resolve_key(by)
    figure = build_learning_curve_figure(collection, key, since, panels)
    figure = figure.restyle(title=title, size=size)
    if out:
        figure.save(out, force=force)
    return figure
