"""A model's answers, the options that select them, and their n-best file format."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from bidaf.errors import UserError


@dataclass(frozen=True)
class Span:
    """A substring of a context that may answer a question.

    Attributes:
        text: `context[start:end]`.
        start: The offset of its first character.
        end: The offset after its last character.
        probability: Its start probability times its end probability.
    """

    text: str
    start: int
    end: int
    probability: float


@dataclass(frozen=True)
class Prediction:
    """A model's answer to one question.

    Attributes:
        text: The answer, `context[start:end]`. Empty if the model predicts no answer.
        start: The offset of the answer's first character in the context. 0 for no answer.
        end: The offset after the answer's last character. 0 for no answer.
        probability: The start probability times the end probability of the predicted span, which
            is the null span for no answer.
        no_answer_probability: `p(null span) / (p(null span) + p(best non-null span))`. The model
            predicts no answer above a threshold that was tuned on dev, and need not be 0.5.
        best_span: For no answer, the most probable non-null `Span`. None if there is an answer, or
            if the context is blank.
    """

    text: str
    start: int
    end: int
    probability: float
    no_answer_probability: float
    best_span: Span | None = None


def compute_no_answer_probability(null_score_diff: float) -> float:
    """Return the no-answer probability for a margin of log-probabilities: its sigmoid."""
    return float(np.exp(-np.logaddexp(0, -null_score_diff)))


def _is_number(value: object, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


@dataclass(frozen=True)
class AnswerOptions:
    """The validated options of `Predictor.ask`."""

    top_k: int | None = None
    threshold: float | None = None
    always_answer: bool = False

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "AnswerOptions":
        """Return the options that a caller passed as keyword arguments."""
        valid_names = [field.name for field in fields(cls)]
        for name in options.keys() - valid_names:
            raise UserError(f"There is no option {name}. Valid: {', '.join(valid_names)}.")
        return cls(**options)

    def __post_init__(self) -> None:
        top_k, threshold = self.top_k, self.threshold
        if top_k is not None and not (_is_number(top_k, Integral) and top_k >= 1):
            raise UserError(f"top_k must be an integer of at least 1; got {top_k!r}.")
        if threshold is not None and not (_is_number(threshold, Real) and 0 <= threshold <= 1):
            raise UserError(
                f"threshold must be a no-answer probability, from 0 to 1; got {threshold!r}."
            )
        if self.always_answer not in (True, False):
            raise UserError(f"always_answer must be True or False; got {self.always_answer!r}.")
        if self.always_answer and threshold is not None:
            raise UserError("threshold cannot be combined with always_answer.")

    def _prefers_no_answer(self, null_score_diff: float, tuned_threshold: float) -> bool:
        if self.threshold is None:
            return not self.always_answer and null_score_diff > tuned_threshold
        # Comparing probabilities reproduces the official script's threshold without rounding.
        return compute_no_answer_probability(null_score_diff) > self.threshold

    def rank_answers(
        self, spans: list[tuple[Span, float]], null_score: float, tuned_threshold: float
    ) -> list[Prediction]:
        """Return up to `top_k` answers, given (span, log-probability) pairs, best first.

        No answer precedes the first span that the threshold rejects.
        """
        best_span, best_score = spans[0] if spans else (None, -np.inf)
        no_answer_probability = compute_no_answer_probability(null_score - best_score)
        no_answer = Prediction(
            "", 0, 0, float(np.exp(null_score)), no_answer_probability, best_span
        )
        answers = [
            Prediction(**vars(span), no_answer_probability=no_answer_probability)
            for span, _ in spans
        ]
        for index, (_, score) in enumerate(spans):
            if self._prefers_no_answer(null_score - score, tuned_threshold):
                answers.insert(index, no_answer)
                break
        return answers[: self.top_k or 1] or [no_answer]


def format_ranked_answers(answers: Mapping[str, Iterable[Prediction]]) -> str:
    """Return JSON that maps each question id to its list of answers, with one id on each line."""
    lines = (
        f"{json.dumps(id_)}: {json.dumps(list(map(asdict, ranked)))}"
        for id_, ranked in answers.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}"


def get_first_answer(answer: Prediction | list[Prediction]) -> Prediction:
    """Return the first entry of a `top_k` list, or else `answer`."""
    return answer[0] if isinstance(answer, list) else answer
