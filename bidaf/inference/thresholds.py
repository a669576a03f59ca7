"""Tuning the no-answer threshold, and testing whether a model beats always predicting no answer."""

import numpy as np
from scipy.special import expit

from bidaf.data.split import TokenizedSplit
from bidaf.inference.decoding import ALWAYS_ANSWER, SpanPredictions
from bidaf.inference.metrics import QuestionScores
from bidaf.inference.statistics import (
    bootstrap_cluster_variance,
    compute_confidence_interval,
    get_cluster_ids,
    make_group_folds,
)

MIN_ANSWER_RATIO = 0.2  # A tuned model gives at least this many answers per answerable question.
# The decision is smoothed by a sigmoid, so that no single question determines the threshold.
SIGMOID_TEMPERATURE = 0.25
_THRESHOLD_GRID = np.arange(-1000, 1001) / 20
_KERNEL_RADIUS = 60  # In grid steps.
_SMOOTHING_KERNEL = np.diff(
    expit(np.arange(-_KERNEL_RADIUS - 0.5, _KERNEL_RADIUS + 1) / 20 / SIGMOID_TEMPERATURE)
)


def tune_threshold(
    null_score_diff: np.ndarray, f1_gain: np.ndarray, answerable: np.ndarray
) -> float:
    """Return the threshold on `null_score_diff` with the best F1, subject to `MIN_ANSWER_RATIO`.

    `f1_gain` is each question's F1 when answered, minus its F1 with no answer.
    """
    if answerable.all():
        return ALWAYS_ANSWER
    grid_size = len(_THRESHOLD_GRID)
    bins, zero_index = _THRESHOLD_GRID.searchsorted(null_score_diff), grid_size // 2
    total_gain = np.bincount(bins, f1_gain, grid_size + 1).cumsum()[:-1]
    answer_count = np.bincount(bins, minlength=grid_size + 1).cumsum()[:-1]
    is_allowed = answer_count >= max(1, MIN_ANSWER_RATIO * answerable.sum())
    if not is_allowed.any():
        return ALWAYS_ANSWER
    smoothed = np.convolve(np.pad(total_gain, _KERNEL_RADIUS, "edge"), _SMOOTHING_KERNEL, "valid")
    best_index = np.where(is_allowed, smoothed.round(6), -np.inf).argmax()
    if is_allowed[zero_index] and total_gain[zero_index] >= total_gain[best_index]:
        return 0.0
    return float(_THRESHOLD_GRID[best_index])


class ThresholdScorer:
    """Scores a model's spans on a split at any threshold, comparing the texts only once."""

    def __init__(self, spans: SpanPredictions, split: TokenizedSplit) -> None:
        self._null_score_diff, self._split = spans.null_score_diff, split
        self._answer_scores = spans.compute_scores(split, np.inf)
        self._no_answer_scores = QuestionScores.from_no_answer(split)

    def tune(self, mask: np.ndarray | slice = slice(None)) -> float:
        """Return the threshold tuned on the questions in `mask`."""
        f1_gain = self._answer_scores.f1 - self._no_answer_scores.f1
        answerable = self._answer_scores.answerable
        return tune_threshold(self._null_score_diff[mask], f1_gain[mask], answerable[mask])

    def score(self, threshold: float | np.ndarray) -> QuestionScores:
        """Return the scores at `threshold`, which may differ by question."""
        is_no_answer = self._null_score_diff > threshold
        field_pairs = zip(
            vars(self._no_answer_scores).values(), vars(self._answer_scores).values(), strict=True
        )
        return QuestionScores(*(np.where(is_no_answer, *pair) for pair in field_pairs))

    def score_out_of_fold(self) -> QuestionScores:
        """Return the scores of each fold of articles at the threshold tuned on the other folds."""
        thresholds = np.zeros(len(self._split))
        for held_out in make_group_folds(get_cluster_ids(self._split)):
            thresholds[held_out] = self.tune(~held_out)
        return self.score(thresholds)

    def beats_no_answer(self, f1: np.ndarray) -> bool:
        """Return True if the per-question `f1` beats the no-answer baseline with 95% confidence."""
        f1_gain = f1 - self._no_answer_scores.f1
        variance = bootstrap_cluster_variance(f1_gain, get_cluster_ids(self._split))
        lower_bound, _ = compute_confidence_interval(float(f1_gain.mean()), [variance])
        return lower_bound > 0
