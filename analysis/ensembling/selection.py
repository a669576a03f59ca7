"""Selecting an ensemble's members on a subset of the dev questions."""

import numpy as np
from scipy.special import expit

from analysis.ensembling.candidates import Candidate
from bidaf.data.split import TokenizedSplit
from bidaf.inference.decoding import AveragingMethod
from bidaf.inference.metrics import compute_em_and_f1
from bidaf.inference.thresholds import MIN_ANSWER_RATIO, SIGMOID_TEMPERATURE

_MAX_SPANS_PER_QUESTION = 12
_THRESHOLD_OFFSETS = np.arange(-3, 3.1, 0.75, dtype=np.float32)
_GREEDY_STEPS_PER_MEMBER = 2


def _find_top_voted_spans(candidates: list[Candidate]) -> np.ndarray:
    """Return the spans that the most candidates predict: [start or end, rank, question]."""
    # Start and end are packed into one integer, so that `np.unique` counts spans.
    votes = np.stack([c.spans.start.astype(np.int64) << 32 | c.spans.end for c in candidates], 1)
    top_spans = np.empty((len(votes), min(_MAX_SPANS_PER_QUESTION, len(candidates))), np.int64)
    for row, question_votes in zip(top_spans, votes, strict=True):
        spans, counts = np.unique(question_votes, return_counts=True)
        ranked = spans[np.argsort(-counts, kind="stable")][: len(row)]
        row[:] = ranked[0]  # Pads the row if there are too few distinct spans.
        row[: len(ranked)] = ranked
    return np.stack([top_spans.T >> 32, top_spans.T & 0xFFFFFFFF])


def _compute_f1_gains(spans: np.ndarray, dev: TokenizedSplit) -> np.ndarray:
    """Return the F1 of each of `spans` minus the F1 of no answer: [rank, question]."""
    f1_gains = np.zeros(spans.shape[1:], np.float32)
    for question, answers in enumerate(dev.answers):
        question_spans = list(zip(*spans[:, :, question].tolist(), strict=True))
        f1_by_span = {
            span: compute_em_and_f1(dev.get_span_text(question, *span), answers, dev.language)[1]
            for span in {(0, 0), *question_spans}
        }
        f1_gains[:, question] = [f1_by_span[span] - f1_by_span[0, 0] for span in question_spans]
    return f1_gains


class MemberSelector:
    """Orders members by an approximate F1, which considers only a few spans per question.

    Only the order of the members uses the approximation. The ensemble's size and every reported
    score use the full distributions.
    Each `select_*` method scores the questions in `mask`, and returns indices into `candidates`.
    """

    def __init__(
        self, candidates: list[Candidate], dev: TokenizedSplit, combine: AveragingMethod
    ) -> None:
        spans = _find_top_voted_spans(candidates)
        self._averages_probabilities = combine == "probability"
        self._f1_gains = _compute_f1_gains(spans, dev)
        self._answerable_fraction = float(np.mean(dev.spans[:, 0] != 0))
        # If no candidate beats the no-answer baseline, F1 is uninformative, so they rank by NLL.
        is_any_above = any(candidate.evaluation.is_above_baseline for candidate in candidates)
        self._ranking_nlls = None if is_any_above else [c.evaluation.nll for c in candidates]
        spans_with_null = np.concatenate([np.zeros_like(spans[:, :1]), spans], 1)
        columns = (spans_with_null + candidates[0].log_probs.bounds[:-1]).reshape(2, -1)
        log_probs = np.stack(
            [np.take_along_axis(c.log_probs.values, columns, 1) for c in candidates]
        ).reshape(len(candidates), *spans_with_null.shape)
        # Each candidate's term in an ensemble's sum: [candidate, start or end, span, question].
        # Log-probabilities of start and end are additive, so their axis is summed in advance.
        self._terms = (
            np.exp(log_probs) if self._averages_probabilities else log_probs.sum(1, keepdims=True)
        )

    def _score_ensembles(
        self, term_sums: np.ndarray, member_count: int, mask: np.ndarray
    ) -> np.ndarray:
        """Return each ensemble's total F1 gain over no answer, at its best coarse threshold.

        `term_sums` is [ensemble, start or end, span, question]. As in `tune_threshold`, a
        threshold must satisfy `MIN_ANSWER_RATIO`.
        """
        if self._averages_probabilities:
            span_scores = np.log(term_sums + 1e-30).sum(1)
        else:
            span_scores = term_sums[:, 0] / member_count
        best_scores, f1_gains = span_scores[:, 1], self._f1_gains[0]
        for rank in range(1, len(self._f1_gains)):
            is_better = span_scores[:, rank + 1] > best_scores
            f1_gains = np.where(is_better, self._f1_gains[rank], f1_gains)
            best_scores = np.maximum(best_scores, span_scores[:, rank + 1])
        null_score_diff, f1_gains = span_scores[:, 0] - best_scores, f1_gains * mask
        if self._answerable_fraction == 1:
            return np.broadcast_to(f1_gains, null_score_diff.shape).sum(1)
        quantiles = np.array([MIN_ANSWER_RATIO, 1]) * self._answerable_fraction
        ranks = (quantiles * null_score_diff.shape[1]).astype(int)
        minimum, center = np.sort(null_score_diff, 1)[:, ranks].T[:, :, None]
        thresholds = (np.maximum(center + offset, minimum) for offset in _THRESHOLD_OFFSETS)
        total_gains = [
            (expit((threshold - null_score_diff) / SIGMOID_TEMPERATURE) * f1_gains).sum(1)
            for threshold in thresholds
        ]
        return np.max(total_gains, 0)

    def select_top_k(self, mask: np.ndarray, size: int) -> list[int]:
        """Return the `size` best single candidates, best first."""
        losses = self._ranking_nlls or -self._score_ensembles(self._terms, 1, mask)
        return list(np.argsort(losses, kind="stable")[:size])

    def select_greedy(self, mask: np.ndarray, size: int) -> list[int]:
        """Return the steps of a forward selection with replacement of `size` distinct members."""
        indices = self.select_top_k(mask, 1)
        term_sum = self._terms[indices[0]].copy()
        while len(indices) < _GREEDY_STEPS_PER_MEMBER * size:
            members = sorted(set(indices))
            options = members if len(members) == size else list(range(len(self._terms)))
            scores = self._score_ensembles(term_sum + self._terms[options], len(indices) + 1, mask)
            indices.append(options[int(scores.argmax())])
            term_sum += self._terms[indices[-1]]
        return indices
