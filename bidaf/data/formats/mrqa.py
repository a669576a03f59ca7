"""The format of the MRQA 2019 shared task, and its flat form on the Hugging Face Hub."""

from typing import Any

from bidaf.data.formats.documents import transpose_columns
from bidaf.data.formats.rows import parse_offset


def is_header(record: dict[str, Any]) -> bool:
    """Return True for the first line of an MRQA file."""
    return record.keys() == {"header"}


def is_question(fields: dict[str, Any]) -> bool:
    """Return True if `fields` has answers as plain strings, and their spans in another field."""
    if not isinstance(fields.get("detected_answers"), list | dict):
        return False
    answers = fields.get("answers", [])
    is_plain = isinstance(answers, list) and all(isinstance(text, str) for text in answers)
    return is_plain and ("qid" in fields or bool(answers))


def _list_records(value: Any) -> list[Any]:
    return list(transpose_columns(value)) if isinstance(value, dict) else value


def _list_answers(fields: dict[str, Any]) -> list[dict[str, Any]]:
    spans_by_text: dict[str, list[dict[str, Any]]] = {}
    for detected in _list_records(fields["detected_answers"]):
        # Only the first span is a label. The others are mere occurrences of the same text.
        for span in _list_records(detected["char_spans"])[:1]:
            bounds = (span["start"], span["end"]) if isinstance(span, dict) else span
            start, last = map(parse_offset, bounds)
            has_span = start is not None and last is not None
            text = fields["context"][start : (last or 0) + 1] if has_span else detected["text"]
            answer = {"text": text, "answer_start": start}
            spans_by_text.setdefault(detected["text"].lower(), []).append(answer)
    located, unlocated = [], []
    for text in fields.get("answers", []):
        if spans := spans_by_text.get(text.lower()):
            answer = spans.pop(0) if len(spans) > 1 else spans[0]
            # Some data sets lower-case their answers, which scoring does too.
            is_same = answer["text"].lower() == text.lower()
            located.append(answer if is_same else answer | {"text": text})
        else:
            unlocated.append({"text": text})
    return (located or [spans[0] for spans in spans_by_text.values()]) + unlocated


def adapt_question(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the standard fields. The id is `qid`, by which MRQA's predictions are keyed."""
    id_field = {"id": fields["qid"]} if "qid" in fields else {}
    try:
        return fields | id_field | {"answers": _list_answers(fields)}
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"the detected_answers of question {(fields | id_field).get('id')} must each have a "
            f"text and char_spans of [start, end]: {error}"
        ) from error
