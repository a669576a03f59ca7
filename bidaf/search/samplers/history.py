"""The learning curves of a search's trials, as the default sampler models them."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from bidaf.runs.schema import Trial
from bidaf.search.schedulers import Scheduler
from bidaf.search.state import SearchState

# Only these trials guide a proposal, so that its cost is bounded.
_BEST_TRIAL_COUNT, _LATEST_TRIAL_COUNT = 40, 80
_MIN_TARGET_RESULTS = 3
_MAX_EXCESS_RATIO = 100


class History(NamedTuple):
    """Trials, and parallel arrays with one element for each of their results."""

    trials: list[Trial]
    indices: np.ndarray  # Into `trials`.
    fidelities: np.ndarray
    scores: np.ndarray  # Standardized. Higher is better.

    @property
    def target_fidelity(self) -> float:
        """The highest fidelity that has enough results to predict."""
        fidelities, counts = np.unique(self.fidelities, return_counts=True)
        return float(fidelities[counts >= _MIN_TARGET_RESULTS].max(initial=0))


def standardize_losses(losses: np.ndarray) -> np.ndarray:
    """Return scores of mean 0 and variance 1. A loss that is not finite counts as the worst.

    Unlike ranks, the logarithm of the excess over the best loss preserves how close the good
    results are. Unlike the losses, it is not dominated by the poor ones.
    """
    distinct_losses = np.unique(losses[np.isfinite(losses)])
    if len(distinct_losses) < 2:
        scores = np.isfinite(losses).astype(float)
    else:
        best, quartile, worst = np.quantile(distinct_losses, [0, 0.25, 1])
        excess_ratios = (np.fmin(losses, worst) - best) / (quartile - best)
        scores = -np.log1p(np.minimum(excess_ratios, _MAX_EXCESS_RATIO))
    return (scores - scores.mean()) / (scores.std() or 1)


def _list_results(trial: Trial, state: SearchState) -> list[tuple[float, float]]:
    """Return the epochs and the loss of each rung, and of the trial's end."""
    config, levels = state.config, [*state.rungs, state.config.budget.epochs]
    metric = config.asha.metric if state.rungs else config.objective
    results = [
        (levels[e.rung], -e.get_signed_metric(metric)) for e in trial.curve if e.rung is not None
    ]
    if trial.has_failed:
        results.append((levels[len(results)], math.inf))
    elif trial.curve and (trial.state == "completed" or (trial.state == "stopped" and not results)):
        best_score = max(evaluation.get_signed_metric(metric) for evaluation in trial.curve)
        results.append((levels[len(results)], -best_score))
    return results


def collect_history(scheduler: Scheduler) -> History:
    """Return the results of the best and of the latest trials. Fidelity is scaled log epochs."""
    state = scheduler.state
    trials = state.trials[-_LATEST_TRIAL_COUNT:]
    if older_trials := state.trials[:-_LATEST_TRIAL_COUNT]:
        keys = scheduler.compute_rank_keys()
        best_numbers = set(heapq.nlargest(_BEST_TRIAL_COUNT, keys, keys.__getitem__))
        trials = [trial for trial in older_trials if trial.number in best_numbers] + trials
    rows = [
        (index, *result)
        for index, trial in enumerate(trials)
        for result in _list_results(trial, state)
    ]
    indices, epochs, losses = np.array(rows, float).reshape(-1, 3).T
    max_epochs = state.config.budget.epochs
    min_epochs = min(state.rungs, default=max_epochs)
    fidelities = np.log(epochs / min_epochs) / (math.log(max_epochs / min_epochs) or 1)
    scores = standardize_losses(losses) if rows else losses
    return History(trials, indices.astype(int), fidelities, scores)
