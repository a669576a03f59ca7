"""Start and end log-probabilities of many questions, and decoding them into answer spans."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np

from bidaf.data.split import TokenizedSplit
from bidaf.inference.metrics import QuestionScores
from bidaf.storage.assets import Asset

AveragingMethod = Literal["log_probability", "probability"]
ScoredSpan = tuple[int, int, float]  # Start position, inclusive end position, log-probability.
ALWAYS_ANSWER = 1e9  # A threshold above every finite `null_score_diff`. JSON has no infinity.


def get_default_threshold(split: TokenizedSplit) -> float:
    """Return the untuned threshold: 0, or `ALWAYS_ANSWER` if all of `split` is answerable."""
    return 0.0 if (split.spans[:, 0] == 0).any() else ALWAYS_ANSWER


@dataclass(frozen=True)
class SpanPredictions:
    """Each question's best non-null span, with its score and the score of the null span."""

    start: np.ndarray  # [question]
    end: np.ndarray  # [question], inclusive
    score: np.ndarray  # [question], log-probability of the span
    null_score: np.ndarray  # [question], log-probability of the null span

    @property
    def null_score_diff(self) -> np.ndarray:
        """Return `null_score - score`. Above the threshold, the model predicts no answer."""
        return self.null_score.astype(np.float64) - self.score

    def decode_texts(self, split: TokenizedSplit, threshold: float | None = None) -> list[str]:
        """Return each answer text, or "" for no answer. `threshold=None` is the untuned one."""
        threshold = get_default_threshold(split) if threshold is None else threshold
        starts = np.where(self.null_score_diff > threshold, 0, self.start).tolist()
        spans = zip(starts, self.end.tolist(), strict=True)
        return [split.get_span_text(question, *span) for question, span in enumerate(spans)]

    def compute_scores(
        self, split: TokenizedSplit, threshold: float | None = None
    ) -> QuestionScores:
        """Return each question's scores at `threshold`. None is the untuned threshold."""
        return QuestionScores.from_predictions(
            self.decode_texts(split, threshold), split.answers, split.language
        )

    def to_asset(self, split: TokenizedSplit, max_answer: int) -> Asset:
        """Return the spans and their untuned F1 and EM, for analysis after weights are pruned."""
        scores = self.compute_scores(split)
        arrays = vars(self) | {"f1": scores.f1, "exact": scores.exact}
        return Asset.from_arrays(arrays, max_answer=max_answer)

    @classmethod
    def from_asset(cls, asset: Asset) -> "SpanPredictions":
        """Return the predictions that `to_asset` stored."""
        return cls(*(asset.get_array(field.name) for field in fields(cls)))


@dataclass(frozen=True)
class SpanLogProbs:
    """Start and end log-probabilities as a ragged array.

    Question `i` has the columns `bounds[i]:bounds[i + 1]`. The first is its null position.
    """

    values: np.ndarray  # [start or end, column]
    bounds: np.ndarray  # [question + 1]

    @classmethod
    def from_asset(cls, asset: Asset) -> "SpanLogProbs":
        """Return the log-probabilities that `to_asset` stored."""
        return cls(asset.get_array("values").reshape(2, -1), asset.get_array("bounds"))

    def to_asset(self) -> Asset:
        """Return the log-probabilities as an asset."""
        return Asset.from_arrays({"values": self.values, "bounds": self.bounds})

    @property
    def null_scores(self) -> np.ndarray:
        """Return the log-probability of each question's null span."""
        return self.values[:, self.bounds[:-1]].sum(0)

    def _repeat_over_columns(self, question_values: np.ndarray) -> np.ndarray:
        return np.repeat(question_values, np.diff(self.bounds), -1)

    def normalize(self) -> "SpanLogProbs":
        """Return the log-softmax over each question's columns."""
        null_columns = self.bounds[:-1]
        maxima = np.maximum.reduceat(self.values, null_columns, 1)
        shifted = self.values - self._repeat_over_columns(maxima)
        log_sums = np.log(np.add.reduceat(np.exp(shifted), null_columns, 1))
        return SpanLogProbs(shifted - self._repeat_over_columns(log_sums), self.bounds)

    def compute_nll(self, spans: np.ndarray) -> float:
        """Return the mean start NLL plus end NLL of the gold `spans`, skipping unaligned ones."""
        is_aligned = spans[:, 0] >= 0
        columns = self.bounds[:-1][is_aligned] + spans[is_aligned].T
        return -float(np.take_along_axis(self.values, columns, 1).sum(0).mean(dtype=np.float64))

    def _score_starts(self, max_answer: int) -> np.ndarray:
        """Return the score of the best non-null span that starts at each column."""
        start_log_probs, end_log_probs = self.values
        columns = np.arange(len(end_log_probs))
        column_limits = self._repeat_over_columns(self.bounds[1:] - 1)
        # A sliding maximum of the end log-probabilities. The window doubles in each pass, so
        # this takes O(log max_answer) passes.
        best_end_log_probs, window_size = end_log_probs, 1
        while window_size < max_answer:
            stride = min(window_size, max_answer - window_size)
            shifted = best_end_log_probs[np.minimum(columns + stride, column_limits)]
            best_end_log_probs = np.maximum(best_end_log_probs, shifted)
            window_size += stride
        span_scores = start_log_probs + best_end_log_probs
        span_scores[self.bounds[:-1]] = -np.inf
        return span_scores

    def decode_best_spans(self, max_answer: int) -> SpanPredictions:
        """Return each question's most probable non-null span of at most `max_answer` tokens."""
        end_log_probs, span_scores = self.values[1], self._score_starts(max_answer)
        null_columns, last_columns = self.bounds[:-1], self.bounds[1:] - 1
        columns, column_limits = (
            np.arange(len(span_scores)),
            self._repeat_over_columns(last_columns),
        )
        best_scores = np.maximum.reduceat(span_scores, null_columns)
        is_best = span_scores == self._repeat_over_columns(best_scores)
        starts = np.minimum.reduceat(np.where(is_best, columns, column_limits), null_columns)
        end_columns = np.minimum(starts[:, None] + np.arange(max_answer), last_columns[:, None])
        ends = starts + end_log_probs[end_columns].argmax(1)
        return SpanPredictions(
            starts - null_columns, ends - null_columns, best_scores, self.null_scores
        )

    def decode_top_spans(self, max_answer: int, top_k: int) -> Iterator[list[ScoredSpan]]:
        """Yield each question's `top_k` most probable non-null spans, best first."""
        start_scores = self._score_starts(max_answer)
        for first, stop in itertools.pairwise(self.bounds.tolist()):
            start_log_probs, end_log_probs = self.values[:, first:stop]
            # Each of the `top_k` best spans begins at one of the `top_k` best starts.
            best_starts = 1 + np.argsort(-start_scores[first + 1 : stop], kind="stable")[:top_k]
            end_grid = best_starts[:, None] + np.arange(max_answer)
            rows, lengths = np.nonzero(end_grid < stop - first)
            starts, ends = best_starts[rows], end_grid[rows, lengths]
            scores = start_log_probs[starts] + end_log_probs[ends]
            order = np.argsort(-scores, kind="stable")[:top_k]
            yield list(
                zip(*(array[order].tolist() for array in (starts, ends, scores)), strict=True)
            )


def average_log_probs(
    members: Iterable[tuple[SpanLogProbs, float]], combine: AveragingMethod
) -> SpanLogProbs:
    """Return the normalized weighted mean of (log-probabilities, weight) pairs.

    The weights must sum to 1.
    """
    total: np.ndarray | None = None
    for member, weight in members:
        if combine == "probability":
            term = member.values + np.float32(np.log(weight))
            total = term if total is None else np.logaddexp(total, term)
        else:
            term = member.values * np.float32(weight)
            total = term if total is None else total + term
    assert total is not None
    return SpanLogProbs(total, member.bounds).normalize()
