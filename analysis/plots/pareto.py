"""The Pareto fronts of score against parameter count and against inference cost."""

from typing import Any

import altair as alt

from analysis.plots.figure import (
    PALETTE,
    SCORE_AXIS_TITLES,
    Figure,
    make_named_data,
)
from analysis.ranking import COST_TITLES
from analysis.run_collection import RunCollection, TrialView
from analysis.tables import Rows
from bidaf.formatting import format_params

_DOMINATED_COLOR = "#94999f"
_TRAINING_SHAPES = {"completed": "circle", "not completed": "cross"}


def find_pareto_front(ranked_views: list[TrialView], cost: str) -> list[TrialView]:
    """Return the trials of `ranked_views`, best first, that cost less than every better one."""
    front: list[TrialView] = []
    for view in ranked_views:
        if not front or getattr(view.trial, cost) < getattr(front[-1].trial, cost):
            front.append(view)
    return front


def _build_panel(cost: str, field: str) -> Any:
    x_scale = alt.Scale(type="log", nice=False, padding=20)
    base = alt.Chart(make_named_data(cost)).encode(
        alt.X("cost:Q", title=f"{COST_TITLES[cost]} (log scale)", scale=x_scale).axis(
            format="~s" if cost == "parameter_count" else ",~r"
        ),
        alt.Y("score:Q", title=SCORE_AXIS_TITLES[field]).scale(zero=False, padding=20, nice=False),
    )
    shapes = alt.Scale(domain=list(_TRAINING_SHAPES), range=list(_TRAINING_SHAPES.values()))
    points = base.mark_point(filled=True, size=55, opacity=1).encode(
        shape=alt.Shape("training:N", scale=shapes, title=None),
        color=alt.when("datum.on_front")
        .then(alt.value(PALETTE[0]))
        .otherwise(alt.value(_DOMINATED_COLOR)),
        tooltip=["trial:N", "score:Q", alt.Tooltip("cost:Q", format=",.0f"), "settings:N"],
    )
    front = base.transform_filter("datum.on_front")
    line = front.mark_line(interpolate="step-after", strokeWidth=1.5)
    labels = front.mark_text(align="right", dx=-5, dy=9 if field == "nll" else -9, color="#222")
    return alt.layer(line, points, labels.encode(text="trial:N")).properties(width=400, height=260)


def plot_pareto_fronts(runs: RunCollection) -> Figure | None:
    """Plot the ranking metric against each cost. Return None if no trial records its costs."""
    views = [
        view for view in runs.trial_views if all(getattr(view.trial, cost) for cost in COST_TITLES)
    ]
    if not views:
        return None
    field = views[0].best_evaluation.get_ranking_field(runs.objective)
    views = [view for view in views if getattr(view.best_evaluation, field) is not None]
    # A trial that does not beat the no-answer baseline ranks by NLL, and is of no use at any size.
    eligible = [v for v in views if v.best_evaluation.get_ranking_field(runs.objective) == field]
    datasets: dict[str, Rows] = {}
    for cost in COST_TITLES:
        front = set(find_pareto_front(eligible, cost))
        datasets[cost] = [
            {
                "trial": view.name,
                "cost": getattr(view.trial, cost),
                "score": round(getattr(view.best_evaluation, field), 3),
                "on_front": view in front,
                "training": "completed" if view.status == "completed" else "not completed",
                "settings": format_params(view.trial.params),
            }
            for view in sorted(views, key=front.__contains__)  # The front is drawn last.
        ]
    subtitle = [
        "Line: the Pareto front, labeled by trial. No trial is both cheaper and better than these.",
        "A trial that was not completed had less training, so its score understates its settings.",
    ]
    if omitted_count := len(runs.trial_views) - len(views):
        subtitle.append(f"{omitted_count} trial(s) of an earlier release are omitted.")
    chart = alt.hconcat(*(_build_panel(cost, field) for cost in COST_TITLES))
    return Figure.from_chart(chart, "Score against size and speed", subtitle, **datasets)
