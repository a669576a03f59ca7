"""The official SQuAD 2.0 metrics, computed by character for languages written without spaces."""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidaf.data.split import TokenizedSplit

_PUNCTUATION_DELETION_TABLE = str.maketrans("", "", string.punctuation)
_ARTICLE_PATTERN = re.compile(r"\b(a|an|the)\b")
# Languages that are written without spaces, and the characters of their scripts.
UNSPACED_LANGUAGES = "zh", "ja", "th", "lo", "km", "my", "bo"
UNSPACED_CHARACTER = re.compile(
    "([\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff])"
)


@functools.lru_cache(1 << 16)
def _tokenize_answer(text: str, language: str) -> tuple[str, ...]:
    text = text.lower().translate(_PUNCTUATION_DELETION_TABLE)
    if language not in UNSPACED_LANGUAGES:
        return tuple(_ARTICLE_PATTERN.sub(" ", text).split())
    # As MLQA scores Chinese: remove all Unicode punctuation, and treat each character as a token.
    text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
    return tuple(UNSPACED_CHARACTER.sub(r" \1 ", text).split())


def compute_em_and_f1(
    prediction: str, answers: Sequence[str], language: str
) -> tuple[float, float]:
    """Return exact match and F1, from 0 to 1, each maximized over the gold `answers`."""
    return _compute_em_and_f1(prediction, tuple(answers), language)


@functools.lru_cache(1 << 16)  # Similar ensembles predict mostly the same texts.
def _compute_em_and_f1(
    prediction: str, answers: tuple[str, ...], language: str
) -> tuple[float, float]:
    predicted_tokens = _tokenize_answer(prediction, language)
    gold_token_lists = {_tokenize_answer(answer, language) for answer in answers} - {()} or {()}
    if predicted_tokens in gold_token_lists:
        return 1.0, 1.0
    if not predicted_tokens:
        return 0.0, 0.0
    token_counts = Counter(predicted_tokens)
    return 0.0, max(
        2 * (token_counts & Counter(gold)).total() / (len(predicted_tokens) + len(gold))
        for gold in gold_token_lists
    )


@dataclass(frozen=True)
class QuestionScores:
    """Per-question scores, from 0 to 1. Each array has the shape [question]."""

    exact: np.ndarray
    f1: np.ndarray
    answerable: np.ndarray
    answerability_correct: np.ndarray  # 1 if the model answered exactly when there is an answer.

    @classmethod
    def from_predictions(
        cls, predictions: Sequence[str | None], answers: Sequence[Sequence[str]], language: str
    ) -> "QuestionScores":
        """Return the scores of `predictions`. None marks a missing one, which scores 0."""
        rows = [
            (0, 0, bool(gold), 0)
            if text is None
            else (
                *compute_em_and_f1(text, gold, language),
                bool(gold),
                bool(text.strip()) == bool(gold),
            )
            for text, gold in zip(predictions, answers, strict=True)
        ]
        exact, f1, answerable, answerability_correct = np.array(rows, float).T
        return cls(exact, f1, answerable > 0, answerability_correct)

    @classmethod
    def from_no_answer(cls, split: TokenizedSplit) -> "QuestionScores":
        """Return the scores of always predicting no answer."""
        return cls.from_predictions([""] * len(split), split.answers, split.language)

    def aggregate_metrics(self) -> dict[str, float]:
        """Return the official script's metrics, and AvNA, in percent."""
        all_questions = np.ones_like(self.answerable)
        masks = {"": all_questions, "HasAns_": self.answerable, "NoAns_": ~self.answerable}
        metrics: dict[str, float] = {}
        for prefix, mask in masks.items():
            if mask.any():
                metrics[f"{prefix}exact"] = 100 * float(self.exact[mask].mean())
                metrics[f"{prefix}f1"] = 100 * float(self.f1[mask].mean())
                metrics[f"{prefix}total"] = int(mask.sum())
        return metrics | {"AvNA": 100 * float(self.answerability_correct.mean())}
