"""The epoch at which each trial starts to overfit, and the increase of its dev NLL."""

from typing import Any

from analysis.run_collection import RunCollection, RunLocations, TrialView
from analysis.tables import Rows
from bidaf.runs.schema import Evaluation

_MIN_NLL_INCREASE = 0.03  # A smaller increase of dev NLL is treated as noise.
_MIN_EVALUATION_COUNT = 3


def find_min_nll_evaluation(curve: list[Evaluation]) -> Evaluation:
    """Return the evaluation with the lowest dev NLL."""
    return min(curve, key=lambda evaluation: evaluation.nll)


def compute_nll_increase(curve: list[Evaluation]) -> float:
    """Return the last dev NLL minus the lowest."""
    return curve[-1].nll - find_min_nll_evaluation(curve).nll


def diagnose_overfitting(view: TrialView) -> dict[str, Any]:
    """Return a trial's `verdict`, `onset`, `rise` and `gap`, as `overfitting` defines them."""
    curve = view.trial.curve
    minimum, last = find_min_nll_evaluation(curve), curve[-1]
    nll_increase = compute_nll_increase(curve)
    if nll_increase >= _MIN_NLL_INCREASE:
        # If training NLL increased too, the cause is the optimizer and not the data.
        classification = "overfits" if last.train_nll < minimum.train_nll else "unstable"
    elif view.status == "completed" and len(curve) >= _MIN_EVALUATION_COUNT:
        classification = "does not overfit"
    else:
        classification = "too early to tell"
    return {
        "verdict": classification,
        "onset": minimum.epochs if classification == "overfits" else None,
        "rise": nll_increase,
        "gap": last.nll - last.train_nll,
    }


def build_overfitting_rows(runs: RunCollection, key: str | None = None) -> Rows:
    """Return a row for each evaluated trial, with a column for the setting `key` if it is set."""
    return [
        {"trial": view.name, "state": view.status, "epochs": view.trial.curve[-1].epochs}
        | ({key: view.format_value(key)} if key else {})
        | {
            "f1": view.best_evaluation.f1,
            "nll": view.best_evaluation.nll,
            "lowest_nll": find_min_nll_evaluation(view.trial.curve).nll,
        }
        | diagnose_overfitting(view)
        for view in runs.trial_views
    ]


def overfitting(runs: RunLocations) -> Rows:
    """Classify each trial as overfitting or not, from its training and dev NLL curves.

    Args:
        runs: A run (path, URI or `Run`), or a list of runs that have the same dev data.

    Returns:
        A dict for each evaluated trial, best first. The columns are:

        - `trial`: the trial's number as a string, or `RUN/NUMBER` with several runs.
        - `state`, `epochs`: the trial's state, and the epoch of its last evaluation.
        - `f1`, `nll`: untuned dev F1 and dev NLL of the best checkpoint.
        - `lowest_nll`: the lowest dev NLL of the curve.
        - `verdict`: `"overfits"` if `rise` is at least 0.03 and training NLL decreased over the
          same epochs, or `"unstable"` if it did not. With a smaller `rise`, `"does not overfit"`
          for a completed trial with at least 3 evaluations, and otherwise `"too early to tell"`.
        - `onset`: the epoch of `lowest_nll` if the trial overfits, and otherwise None.
        - `rise`: the last dev NLL minus `lowest_nll`.
        - `gap`: the last dev NLL minus the last training NLL.
    """
    return build_overfitting_rows(RunCollection(runs).require_evaluated_trials())
