"""The report's charts of search progress, settings, the ensemble and its errors."""

import operator
from collections import Counter
from typing import Any

import altair as alt
import numpy as np

from analysis.ensembling.evaluation import EnsembleResult
from analysis.error_analysis import PREDICTION_CATEGORIES, ErrorAnalysis
from analysis.param_importance import compute_param_importances, is_continuous, is_log_scale
from analysis.plots.figure import (
    GRAY,
    PALETTE,
    SCORE_AXIS_TITLES,
    Figure,
    make_named_data,
    make_tight_scale,
)
from analysis.run_collection import RunCollection
from analysis.tables import Rows
from bidaf.formatting import abbreviate_key

_CATEGORY_COLORS = ["#0072b2", "#56b4e9", "#f0e442", "#e69f00", "#d55e00", "#cc79a7"]
_DENSE_POINT_COUNT = 200  # A panel with this many points uses a lower opacity.


def plot_optimization_history(runs: RunCollection) -> Figure:
    """Plot the ranking metric against worker time. Several runs are treated as sequential."""
    best = runs.trial_views[0].best_evaluation
    field = best.get_ranking_field(runs.objective)
    points: Rows = []
    offset_seconds = 0.0
    for run in runs.runs:
        points += [
            {
                "trial": view.name,
                "elapsed": offset_seconds + evaluation.search_seconds,
                "epochs": round(evaluation.epochs, 3),
                "score": round(score, 3),
                "is_best": evaluation is view.best_evaluation,
                "rank_key": evaluation.get_sort_key(runs.objective),
            }
            for view in runs.trial_views
            if view.run is run
            for evaluation in view.trial.curve
            if (score := getattr(evaluation, field)) is not None
        ]
        offset_seconds += sum(trial.seconds for trial in run.trials)
    points.sort(key=lambda point: point["elapsed"])
    unit, unit_seconds = ("hours", 3600) if points[-1]["elapsed"] > 3 * 3600 else ("minutes", 60)
    running_best: Rows = []
    for point in points:
        point["elapsed"] = round(point["elapsed"] / unit_seconds, 3)
        if not running_best or point["rank_key"] > running_best[-1]["rank_key"]:
            running_best.append(point)
    running_best.append(running_best[-1] | {"elapsed": points[-1]["elapsed"]})
    x = alt.X("elapsed:Q", title=f"Cumulative worker time ({unit})")
    y = alt.Y("score:Q", title=SCORE_AXIS_TITLES[field], scale=make_tight_scale())
    dots = alt.Chart(make_named_data("points")).mark_circle(color=GRAY, size=30, opacity=0.9)
    line = alt.Chart(make_named_data("running_best")).mark_line(
        interpolate="step-after", strokeWidth=2
    )
    chart = dots.encode(x, y, tooltip=["trial:N", "score:Q", "epochs:Q"]) + line.encode(x, y)
    subtitle = ["Line: the best checkpoint so far. Dots: each trial's best checkpoint."]
    if field == "nll" and runs.objective != "nll":
        score_name = "untuned F1" if best.tuned_f1 is None else "tuned F1"
        subtitle.append(f"No trial's {score_name} is significantly above the no-answer baseline.")
    return Figure.from_chart(
        chart.properties(width=480, height=260),
        "Best score against compute",
        subtitle,
        points=[point for point in points if point["is_best"]],
        running_best=running_best,
    )


def _describe_compared_trials(trial_count: int, epoch_limit: float) -> str:
    return f"{trial_count} trials, each after {epoch_limit:.3g} epochs"


def plot_param_importances(runs: RunCollection) -> Figure | None:
    """Plot each setting's importance. Return None if there are too few trials or settings."""
    rows = [
        {"setting": abbreviate_key(key), "importance": estimate.fraction}
        | {"low": estimate.low, "high": estimate.high, "is_significant": estimate.is_significant}
        for key, estimate in compute_param_importances(runs).items()
    ]
    if len(rows) < 2:
        return None
    base = alt.Chart(make_named_data()).encode(alt.Y("setting:N", title=None, sort=None))
    bars = base.mark_bar().encode(
        alt.X(
            "importance:Q", title="Fraction of the explained variance", axis=alt.Axis(format="%")
        ),
        color=alt.when("datum.is_significant")
        .then(alt.value(PALETTE[0]))
        .otherwise(alt.value(GRAY)),
        tooltip=["setting:N", alt.Tooltip("importance:Q", format=".1%")],
    )
    intervals = base.mark_rule(color="#222").encode(x="low:Q", x2="high:Q")
    epoch_limit, curves = runs.truncate_curves()
    subtitle = [
        f"Main effects on dev NLL; {_describe_compared_trials(len(curves), epoch_limit)}.",
        "Lines: 90% intervals. Gray: not distinguishable from no effect.",
    ]
    chart = (bars + intervals).properties(width=300, height=260)
    return Figure.from_chart(chart, "Importance of each setting", subtitle, rows=rows)


def plot_slice(runs: RunCollection) -> Figure | None:
    """Plot dev NLL against each varied setting. Return None if no setting varies."""
    epoch_limit, curves = runs.truncate_curves()
    panels, datasets = [], {}
    y = alt.Y("nll:Q", title="Dev NLL", scale=make_tight_scale())
    rng = np.random.default_rng(0)
    for index, key in enumerate(runs.list_varied_keys()):
        views = [view for view in curves if key in view.group_values]
        is_numeric_axis = is_continuous(runs, key, [view.group_values[key] for view in views])
        datasets[f"setting{index}"] = [
            {
                "trial": view.name,
                "value": view.group_values[key] if is_numeric_axis else view.format_value(key),
                "nll": round(curves[view][-1].nll, 3),
                "jitter": round(rng.uniform(-1, 1), 2),
            }
            for view in views
        ]
        base = alt.Chart(make_named_data(f"setting{index}"), width=200, height=150)
        dots = base.mark_circle(
            size=28,
            xOffset=alt.ExprRef("0" if is_numeric_axis else "8 * datum.jitter"),
            opacity=0.6 if len(views) < _DENSE_POINT_COUNT else 0.2,
        ).encode(y=y, tooltip=["trial:N", "value:N", "nll:Q"])
        if is_numeric_axis:
            is_log = is_log_scale(runs, key)
            scale = make_tight_scale(type="log" if is_log else "linear")
            title = abbreviate_key(key) + (" (log scale)" if is_log else "")
            panels.append(dots.encode(alt.X("value:Q", title=title, scale=scale)))
            continue
        plotted_labels = {view.format_value(key) for view in views}
        labels = [label for label in runs.group_by(key) if label in plotted_labels]
        axis = alt.Axis(labelAngle=-35 if sum(map(len, labels)) > 26 else 0)
        x = alt.X("value:N", title=abbreviate_key(key), sort=labels, axis=axis)
        medians = base.mark_tick(color=PALETTE[1], thickness=2, size=28)
        panels.append(dots.encode(x) + medians.encode(x, y.aggregate("median")))
    if not panels:
        return None
    chart = alt.concat(*panels, columns=4).resolve_scale(y="shared")
    subtitle = (
        f"{_describe_compared_trials(len(curves), epoch_limit)}. Lower is better. "
        "Dots: the trials that use the setting. Bars: medians."
    )
    return Figure.from_chart(chart, "Dev NLL against each setting", subtitle, **datasets)


def plot_ensemble_size(ensemble: EnsembleResult) -> Figure:
    """Plot dev F1 at each size that the selection considered."""
    rows = [
        {"size": row["size"], "added": row["added"], "threshold": label, "f1": row[field]}
        for row in ensemble.size_curve
        for field, label in (("tuned_f1", "tuned on all of dev"), ("f1", "untuned"))
    ]
    chart = alt.Chart(make_named_data(), width=400, height=260).mark_line(point=True)
    chart = chart.encode(
        alt.X("size:O", title="Number of members", axis=alt.Axis(labelAngle=0)),
        alt.Y("f1:Q", title="Dev F1", scale=make_tight_scale()),
        alt.Color("threshold:N", scale=alt.Scale(range=PALETTE), title="No-answer threshold"),
        tooltip=["added:N", "f1:Q"],
    )
    rule = alt.Chart(make_named_data("selected")).mark_rule(color="#555", strokeDash=[4, 4])
    subtitle = [
        "Dashed: the selected size, which has the best F1 at the tuned threshold.",
        "Not out of fold: the same questions selected the members, so F1 is optimistic.",
    ]
    return Figure.from_chart(
        chart + rule.encode(x="size:O"),
        "Dev F1 against ensemble size",
        subtitle,
        rows=rows,
        selected=[{"size": len(ensemble.selected)}],
    )


def plot_disagreement_matrix(ensemble: EnsembleResult) -> Figure | None:
    """Plot how often each pair of members predicts different answers.

    A single member is compared with the next-best candidates. Return None if there is no pair.
    """
    is_single = len(ensemble.members) == 1
    candidates = ensemble.selected + (ensemble.next_best if is_single else [])
    answers = {
        candidate.name: candidate.spans.decode_texts(ensemble.runs.dev_split)
        for candidate in candidates
    }
    if len(answers) < 2:
        return None

    def compute_disagreement(first: str, second: str) -> float:
        is_different = list(map(operator.ne, answers[first], answers[second]))
        return round(100 * float(np.mean(is_different)), 1)

    rows = [
        {"first": first, "second": second, "percent": compute_disagreement(first, second)}
        for first in answers
        for second in answers
        if first != second
    ]
    scale = alt.Scale(domain=list(answers))
    label_angle = -35 if max(map(len, answers)) > 4 else 0
    base = alt.Chart(make_named_data(), width=280, height=260).encode(
        alt.X("first:N", title="Trial", scale=scale, axis=alt.Axis(labelAngle=label_angle)),
        alt.Y("second:N", title="Trial", scale=scale),
    )
    color = alt.Color("percent:Q", scale=alt.Scale(range=["#eaf3fb", "#56b4e9"]), legend=None)
    labels = base.mark_text(color="#222").encode(text=alt.Text("percent:Q", format=".0f"))
    chart = base.mark_rect(stroke="white").encode(color) + labels
    title = f"Disagreement between the {'best trials' if is_single else 'members'}"
    subtitle = ["Percent of dev questions with different predictions,", "at the untuned threshold"]
    return Figure.from_chart(chart, title, subtitle, rows=rows)


def plot_error_breakdown(errors: ErrorAnalysis) -> Figure:
    """Plot the fraction of each prediction category, by question type."""
    counts = Counter({("all", category): n for category, n in errors.category_counts.items()})
    counts += errors.counts_by_question_type
    totals: Counter[str] = Counter()
    for (question_type, _), count in counts.items():
        totals[question_type] += count
    labels = {name: f"{name} ({total:,})" for name, total in totals.most_common()}
    rows: list[dict[str, Any]] = [
        {
            "question_type": labels[question_type],
            "category": category,
            "order": PREDICTION_CATEGORIES.index(category),
            "questions": count,
        }
        for (question_type, category), count in counts.items()
    ]
    color_scale = alt.Scale(domain=PREDICTION_CATEGORIES, range=_CATEGORY_COLORS)
    chart = alt.Chart(make_named_data(), width=600, height=240).mark_bar()
    chart = chart.encode(
        alt.X("questions:Q", stack="normalize", title="Fraction of questions"),
        alt.Y("question_type:N", title="Question word (count)", sort=list(labels.values())),
        alt.Color("category:N", scale=color_scale, title=None),
        alt.Order("order:Q"),
        tooltip=["question_type:N", "category:N", "questions:Q"],
    )
    subtitle = "The ensemble on dev, with its threshold tuned on all of dev"
    return Figure.from_chart(chart, "Prediction categories by question word", subtitle, rows=rows)
