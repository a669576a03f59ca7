"""Validating the questions that a caller passes to `Predictor`, in each of their forms."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bidaf.data.readers import check_input_lengths
from bidaf.data.types import Question
from bidaf.errors import UserError

QuestionInput = Question | Mapping[str, Any] | str
QuestionInputs = QuestionInput | Iterable[QuestionInput]
ContextInputs = str | Iterable[str] | None


def _unpack_fields(item: object, context: object, name: str) -> tuple[Any, Any]:
    """Return the question and the context of `item`. Only a string takes a separate `context`."""
    if not isinstance(item, Question | Mapping):
        return item, context
    if context is not None:
        raise UserError(f"{name} has its own context, so the argument context must be omitted.")
    if isinstance(item, Question):
        return item.text, item.context
    for key in ("question", "context"):
        if key not in item:
            raise UserError(f"{name} has no key {key!r}. Its keys are {list(item)}.")
    return item["question"], item["context"]


def parse_question(item: object, context: object, name: str = "The input") -> Question:
    """Return one validated question. Error messages call it `name`."""
    text, context = _unpack_fields(item, context, name)
    if not isinstance(text, str) or not isinstance(context, str):
        raise UserError(
            f"{name} must have a question and a context of type str; got {type(text).__name__} and "
            f"{type(context).__name__}. Use predictor(QUESTION, CONTEXT) for one question, "
            'predictor([{"question": ..., "context": ...}, ...]) for several, and bidaf.predict '
            "for a file."
        )
    try:
        check_input_lengths(text, context)
    except ValueError as error:
        raise UserError(f"{name} is too long: {error}.") from error
    return Question(item.id if isinstance(item, Question) else "", text, context)


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Question | Mapping)


def parse_questions(questions: object, context: object) -> Question | Iterator[Question]:
    """Return a `Question` for a single input, and a lazy iterator for a collection."""
    items, contexts = _unpack_fields(questions, context, "The input")
    if not _is_collection(items):
        return parse_question(questions, context)
    if _is_collection(contexts):
        items, contexts = list(items), list(contexts)
        if len(items) != len(contexts):
            raise UserError(f"There are {len(items)} questions but {len(contexts)} contexts.")
        pairs: Iterable[tuple[Any, Any]] = zip(items, contexts, strict=True)
    else:
        pairs = ((item, contexts) for item in items)
    return (parse_question(*pair, f"Input {index}") for index, pair in enumerate(pairs))
