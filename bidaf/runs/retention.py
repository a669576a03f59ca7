"""The retention policy: which checkpoints a run stores. Workers and the writer both follow it."""

from collections.abc import Sequence

from bidaf.runs.schema import Evaluation, Trial
from bidaf.runs.search_config import MetricName


def list_retained_evaluations(trial: Trial, objective: MetricName) -> list[Evaluation]:
    """Return the evaluations whose weights and predictions are stored: the best, and snapshots."""
    best = trial.get_best_evaluation(objective)
    return [evaluation for evaluation in trial.curve if evaluation is best or evaluation.snapshot]


def list_retained_paths(trial: Trial, objective: MetricName, *, with_weights: bool) -> list[str]:
    """Return the files of the retained evaluations. Answers outlive pruned weights."""
    getters = [trial.get_answers_path]
    getters += [trial.get_log_probs_path, trial.get_weights_path] if with_weights else []
    evaluations = list_retained_evaluations(trial, objective)
    return [get_path(evaluation.step) for evaluation in evaluations for get_path in getters]


def retains_resume_state(trial: Trial) -> bool:
    """Return True if `trial` is unfinished, and so requires its resume state."""
    return trial.state == "running"


def select_trials_to_prune(ranked_trials: Sequence[Trial], keep_weights: int | None) -> list[Trial]:
    """Return the ended trials that rank below the best `keep_weights` of `ranked_trials`."""
    surplus = ranked_trials[keep_weights:] if keep_weights else []
    return [trial for trial in surplus if trial.state != "running"]
