"""Comparing groups of trials with a control group, after equal training."""

from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np

from analysis.overfitting_diagnosis import compute_nll_increase, find_min_nll_evaluation
from analysis.run_collection import INACTIVE_LABEL, RunCollection, RunLocations, TrialView
from analysis.tables import Rows
from bidaf.data.split import TokenizedSplit
from bidaf.errors import UserError, suggest_closest_name
from bidaf.formatting import abbreviate_key
from bidaf.inference.model_manifest import ModelManifest
from bidaf.inference.statistics import (
    bootstrap_cluster_variance,
    compute_confidence_interval,
    estimate_trial_variance,
    get_cluster_ids,
)
from bidaf.runs.schema import Evaluation, select_best

_DEFAULT_CONTROL_LABELS = ("baseline", "none", "without", INACTIVE_LABEL)
_METRIC_TITLES = {"f1": "F1", "em": "EM", "nll": "lowest NLL", "rise": "NLL rise"}
_DIFFERENCE_METRICS = "f1", "nll", "rise"
_DIFFERENCE_TITLES = {m: f"{_METRIC_TITLES[m]} difference (95%)" for m in _DIFFERENCE_METRICS}
# The title in `format_rows` of each column of `rows`.
COLUMN_TITLES = _METRIC_TITLES | {f"{m}_difference": t for m, t in _DIFFERENCE_TITLES.items()}
_LABEL_KEYS = "preset", "variant", "run"


def _format_mean(row: dict[str, Any], metric: str) -> str:
    decimals, deviation = 2 if metric in ("f1", "em") else 3, row[f"{metric}_sd"]
    suffix = "" if deviation is None else f" ± {deviation:.{decimals}f}"
    return f"{row[metric]:.{decimals}f}{suffix}"


def _format_difference(row: dict[str, Any], metric: str) -> str:
    if row[f"{metric}_difference"] is None:
        return "control"
    low, high = row[f"{metric}_low"], row[f"{metric}_high"]
    interval = "" if low is None else f" ({low:+z.2f}, {high:+z.2f})"
    return f"{row[f'{metric}_difference']:+z.2f}{interval}"


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        key: The full key of the compared setting, such as `"model.dropout"`.
        control: The value of the setting in the control group.
        epochs: The epoch at which the trials' curves were truncated.
        rows: A dict for each value of the setting. The columns are:

            - The column named by `key`: the value, as a string.
            - `trials`, `seeds`: the group's number of trials and of distinct seeds.
            - `f1`, `em`: the mean untuned scores of the trials' best checkpoints, in percent.
            - `nll`: the mean of the trials' lowest dev NLL.
            - `rise`: the mean of the trials' last dev NLL minus their lowest.
            - `f1_sd`, `em_sd`, `nll_sd`, `rise_sd`: standard deviations over the trials. None
              for a single trial.
            - `f1_difference`, `nll_difference`, `rise_difference`: the group's mean minus the
              control's. None for the control.
            - `f1_low`, `f1_high`, `nll_low`, `nll_high`, `rise_low`, `rise_high`: the 95%
              interval of each difference, over trials and, for F1, over articles. None if there
              is no variance estimate.
        notes: Sentences that state what was measured, and caveats such as confounding settings.
    """

    key: str
    control: str
    epochs: float
    rows: Rows
    notes: list[str]

    def format_rows(self) -> Rows:
        """Return `rows` for display, as `mean ± sd` and `difference (low, high)` strings."""
        return [
            {self.key: row[self.key], "trials": row["trials"], "seeds": row["seeds"]}
            | {title: _format_mean(row, metric) for metric, title in _METRIC_TITLES.items()}
            | {
                title: _format_difference(row, metric)
                for metric, title in _DIFFERENCE_TITLES.items()
            }
            for row in self.rows
        ]


@dataclass(frozen=True)
class _TrialMetrics:
    seed: int
    metrics: dict[str, float]
    question_f1: np.ndarray | None  # [question]. Stored only for a trial's retained checkpoints.


def _compute_trial_metrics(
    view: TrialView, curve: list[Evaluation], test_split: TokenizedSplit | None
) -> _TrialMetrics:
    run, trial = view.run, view.trial
    best = select_best(curve, run.objective)
    assert best
    metrics = {
        "f1": best.f1,
        "em": best.em,
        "nll": find_min_nll_evaluation(curve).nll,
        "rise": compute_nll_increase(curve),
    }
    question_f1 = None
    if test_split:
        from bidaf.inference.predictor import Predictor

        manifest = ModelManifest(
            members=[run.build_ensemble_member(trial, best)],
            language=run.language,
            synthetic=run.synthetic,
        )
        spans = Predictor(run, manifest=manifest).predict_spans(test_split)
        scores = spans.compute_scores(test_split)
        question_f1 = 100 * scores.f1
        metrics |= {"f1": float(question_f1.mean()), "em": 100 * float(scores.exact.mean())}
    elif trial.get_answers_path(best.step) in run.file_sizes:
        question_f1 = 100 * run.load_asset(trial.get_answers_path(best.step)).get_array("f1")
    return _TrialMetrics(trial.settings["train.seed"], metrics, question_f1)


def _compute_difference(
    metric: str, group: list[_TrialMetrics], control: list[_TrialMetrics], cluster_ids: np.ndarray
) -> tuple[float | None, float | None, float | None]:
    """Return the difference of the means of `metric`, and the bounds of its 95% interval."""
    if group is control:
        return None, None, None
    group_values = [trial.metrics[metric] for trial in group]
    control_values = [trial.metrics[metric] for trial in control]
    difference = fmean(group_values) - fmean(control_values)
    components = estimate_trial_variance(group_values) + estimate_trial_variance(control_values)
    if len(components) < 2:  # The variance of one group alone would be misleading.
        components = []
    if metric == "f1" and all(trial.question_f1 is not None for trial in group + control):
        group_f1 = np.array([trial.question_f1 for trial in group]).mean(0)
        control_f1 = np.array([trial.question_f1 for trial in control]).mean(0)
        components.append(bootstrap_cluster_variance(group_f1 - control_f1, cluster_ids))
    if not components:
        return difference, None, None
    bound = 100 if metric == "f1" else np.inf
    return difference, *compute_confidence_interval(difference, components, bound)


def _build_group_row(
    group: list[_TrialMetrics], control: list[_TrialMetrics], cluster_ids: np.ndarray
) -> dict[str, Any]:
    row: dict[str, Any] = {"trials": len(group), "seeds": len({trial.seed for trial in group})}
    for metric in _METRIC_TITLES:
        values = [trial.metrics[metric] for trial in group]
        row |= {metric: fmean(values), f"{metric}_sd": stdev(values) if len(values) > 1 else None}
    for metric in _DIFFERENCE_METRICS:
        difference, low, high = _compute_difference(metric, group, control, cluster_ids)
        row |= {f"{metric}_difference": difference, f"{metric}_low": low, f"{metric}_high": high}
    return row


def _resolve_control_label(against: str | None, labels: list[str]) -> str:
    if against is None:
        return next((label for label in _DEFAULT_CONTROL_LABELS if label in labels), labels[0])
    for label in labels:
        if label.lower() == against.lower():
            return label
    raise UserError(
        f"--against {against}: no compared trial has this value. "
        f"{suggest_closest_name(against, labels)}"
    )


def _list_confounders(
    runs: RunCollection, groups: dict[str, list[TrialView]], key: str
) -> list[str]:
    """Return the settings other than `key` whose sets of values differ between the groups."""
    other_keys = runs.list_varied_keys()
    if key not in _LABEL_KEYS:  # A label is not a confounder, but the settings it implies may be.
        views = (view for group in groups.values() for view in group)
        other_keys = list(dict.fromkeys(name for view in views for name in view.trial.settings))

    def differs_between_groups(other_key: str) -> bool:
        # A setting has no value where it has no effect, as `dim` has none without subwords.
        label_sets = (
            frozenset(view.format_value(other_key) for view in group) - {INACTIVE_LABEL}
            for group in groups.values()
        )
        return len(set(filter(None, label_sets))) > 1

    return [
        other_key
        for other_key in other_keys
        if other_key not in ("train.seed", "run")
        and not f"{other_key}.".startswith(f"{key}.")
        and differs_between_groups(other_key)
    ]


def _check_weights_retained(curves: dict[TrialView, list[Evaluation]]) -> None:
    for view, curve in curves.items():
        best = view.best_evaluation
        if best not in curve or not view.run.has_weights(view.trial, best.step):
            raise UserError(
                f"--test requires the weights of trial {view.name} at epoch "
                f"{curve[-1].epochs:.2f}, which the run did not retain. Use a grid, with "
                "keep_weights=null."
            )


def compare_groups(
    collection: RunCollection,
    key: str,
    against: object = None,
    epochs: float | None = None,
    test: bool = False,
) -> Comparison:
    """Return the comparison by the full key `key`. The other arguments are those of `compare`."""
    epoch_limit, curves = collection.truncate_curves(epochs)
    groups = {
        label: comparable_views
        for label, views in collection.group_by(key).items()
        if (comparable_views := [view for view in views if view in curves])
    }
    control_label = _resolve_control_label(None if against is None else str(against), list(groups))
    test_split = None
    if test:
        _check_weights_retained(curves)
        test_split = collection.load_test_split(f"compare --by {key}")
    metrics_by_label = {
        label: [_compute_trial_metrics(view, curves[view], test_split) for view in views]
        for label, views in groups.items()
    }
    cluster_ids = get_cluster_ids(test_split or collection.dev_split)
    rows = [
        {key: label} | _build_group_row(group, metrics_by_label[control_label], cluster_ids)
        for label, group in metrics_by_label.items()
    ]

    score_description = "F1 and EM on test, NLL on dev" if test else "dev scores"
    notes = [
        f"{collection.title}: {score_description} within {epoch_limit:.3g} epochs. F1 and EM are "
        "untuned, at each trial's best checkpoint."
    ]
    if excluded_count := sum(len(run.trials) for run in collection.runs) - len(curves):
        notes.append(
            f"{excluded_count} trial(s) have no evaluation at that epoch and are excluded."
        )
    if collection.is_adaptive:
        notes.append(
            "The search is adaptive, so the groups differ in other settings too, and early F1 "
            "favors predicting no answer. To test one setting, run a grid with seeds."
        )
    elif confounders := _list_confounders(collection, groups, key):
        names = ", ".join(map(abbreviate_key, confounders))
        notes.append(f"The groups differ in other settings too: {names}.")
    if any(row["trials"] == 1 for row in rows):
        notes.append("A group has one seed, so its interval excludes the variance between seeds.")
    return Comparison(key, control_label, epoch_limit, rows, notes)


def compare(
    runs: RunLocations,
    by: str,
    *,
    against: object = None,
    epochs: float | None = None,
    test: bool = False,
) -> Comparison:
    """Group the trials by one setting, and compare each group with a control after equal training.

    Args:
        runs: A run (path, URI or `Run`), or a list of runs that have the same dev data.
        by: The setting to group by, with or without its `model.` or `train.` prefix, or
            `"preset"`, `"variant"` or `"run"`. `"model.subwords"` and `"model.chars"` give the
            groups `with` and `without`.
        against: The value of the control group. The default is the first that exists of
            `baseline`, `none`, `without` and `unused`, or else the first group.
        epochs: The epoch at which to truncate every curve. The default is the last epoch of the
            shortest finished trial.
        test: Measure F1 and EM on the test split instead of dev. This requires every trial's
            weights, and each run records the evaluation.

    Returns:
        A `Comparison`. Its `rows` have, for each group, the trial and seed counts, the mean and
        standard deviation of untuned F1 and EM, lowest NLL and NLL increase, and the differences
        from the control with 95% intervals.
    """
    collection = RunCollection(runs).require_evaluated_trials()
    return compare_groups(collection, collection.resolve_key(by), against, epochs, test)
