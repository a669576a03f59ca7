"""A question and its labelled answers."""

from typing import NamedTuple


class Answer(NamedTuple):
    """An answer and its character offset in the context, if known."""

    text: str
    start: int | None


class Question(NamedTuple):
    """A question with its context, and its answers if it is labelled."""

    id: str
    text: str
    context: str
    title: str = ""
    answers: tuple[Answer, ...] | None = None  # None: not labelled. Empty: unanswerable.
    plausible: Answer | None = None  # The distractor span of an unanswerable question.
