"""Classifying a model's predictions by error category and question type."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from bidaf.data.split import TokenizedSplit
from bidaf.inference.decoding import SpanPredictions
from bidaf.inference.metrics import compute_em_and_f1

_ERROR_CATEGORIES = (
    "overlapping span",
    "wrong span",
    "answer to an unanswerable question",
    "no answer to an answerable question",
)
PREDICTION_CATEGORIES = ("exact match", "correct no-answer", *_ERROR_CATEGORIES)
_QUESTION_WORD_PATTERN = re.compile(r"\b(what|which|who|when|where|why|how)(?:m|se)?\b|$")
_MAX_QUESTION_TYPES, _EXAMPLES_PER_CATEGORY, _SURROUNDING_CHARACTER_COUNT = 7, 8, 350


def classify_prediction(prediction: str, answers: list[str], language: str) -> str:
    """Return the item of `PREDICTION_CATEGORIES` for `prediction` and the gold `answers`."""
    exact, f1 = compute_em_and_f1(prediction, answers, language)
    if not answers:
        return "correct no-answer" if exact else "answer to an unanswerable question"
    if not prediction:
        return "no answer to an answerable question"
    return "exact match" if exact else "overlapping span" if f1 else "wrong span"


def extract_question_types(questions: list[str], language: str) -> list[str]:
    """Return each question's wh-word in English, or its first word in another language.

    All but the most frequent types become "other".
    """
    lowercased = [question.lower() for question in questions]
    if language == "en":
        words = [_QUESTION_WORD_PATTERN.findall(question)[0] for question in lowercased]
    else:
        words = [next(iter(re.findall(r"\w{1,20}", question)), "") for question in lowercased]
    frequent_words = dict(Counter(filter(None, words)).most_common(_MAX_QUESTION_TYPES))
    return [word if word in frequent_words else "other" for word in words]


@dataclass(frozen=True)
class ErrorExample:
    """A wrong prediction, with its question, gold answers and surrounding context."""

    question: str
    answers: list[str]
    left_context: str
    prediction: str
    right_context: str


class ErrorAnalysis:
    """The category of each prediction on a split, at a no-answer threshold."""

    def __init__(
        self, spans: SpanPredictions, threshold: float, split: TokenizedSplit, language: str
    ) -> None:
        self._spans, self._split = spans, split
        self._predictions = spans.decode_texts(split, threshold)
        self._categories = [
            classify_prediction(prediction, answers, language)
            for prediction, answers in zip(self._predictions, split.answers, strict=True)
        ]
        self.category_counts = Counter(self._categories)
        question_types = extract_question_types(split.questions, language)
        self.counts_by_question_type = Counter(zip(question_types, self._categories, strict=True))

    def _build_example(self, row: int) -> ErrorExample:
        split, prediction = self._split, self._predictions[row]
        # For a no-answer prediction, the excerpt is centered on the gold span.
        span = (self._spans.start[row], self._spans.end[row]) if prediction else split.spans[row]
        start = split.get_char_offsets(row, *span)[0]
        end, context = start + len(prediction), split.contexts[split.paragraph[row]]
        excerpt_start = max(start - _SURROUNDING_CHARACTER_COUNT, 0)
        excerpt_end = end + _SURROUNDING_CHARACTER_COUNT
        left_context = ("…" if excerpt_start else "") + context[excerpt_start:start]
        right_context = context[end:excerpt_end] + ("…" if excerpt_end < len(context) else "")
        answers = list(dict.fromkeys(split.answers[row]))
        return ErrorExample(split.questions[row], answers, left_context, prediction, right_context)

    def sample_examples(self) -> dict[str, list[ErrorExample]]:
        """Return a reproducible random sample of the errors of each category."""
        shuffled_rows = np.random.default_rng(0).permutation(len(self._categories))
        examples = {}
        for category in _ERROR_CATEGORIES:
            rows = [row for row in shuffled_rows if self._categories[row] == category]
            examples[category] = list(map(self._build_example, rows[:_EXAMPLES_PER_CATEGORY]))
        return examples
