"""The row type that every format is adapted to, and its conversion to a question."""

import itertools
import math
import re
from typing import Any, NamedTuple

from bidaf.data.formats.columns import (
    ID_NAMES,
    RequiredColumns,
    find_column,
    normalize_column_name,
)
from bidaf.data.formats.literals import parse_literal
from bidaf.data.types import Answer, Question

_QUESTION_NAMES = "question", "question_text", "query"
_CONTEXT_NAMES = "context", "context_text", "passage", "paragraph", "text"
ANSWER_NAMES = "answers.text", "answers", "answer_text", "answer.text", "answer", "answer_texts"
_START_NAMES = (
    *("answers.answer_start", "answer_start", "answer.answer_start", "answer_starts"),
    *("start", "start_char", "start_index", "start_offset"),
)
QUESTION_COLUMNS = RequiredColumns((_QUESTION_NAMES, _CONTEXT_NAMES))
_NAMES_BY_FIELD = {"id": ID_NAMES, "question": _QUESTION_NAMES, "context": _CONTEXT_NAMES}
_MISSING_CELLS = {"", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL", "\\N"}
_TRUE_VALUES = "true", "1", "1.0"
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)[.,]0")
# In 1.000, the period may separate thousands.
_FLOAT_OFFSET = re.compile(r"-?\d+[.,](?:00?|\d+[eE]\+?\d+)")
_LIST_START = re.compile(r"""\s*[\[{]\s*['"{\[\]]""")
_QUAC_NO_ANSWER = "CANNOTANSWER"


class Row(NamedTuple):
    """The fields of one question, under the names of Hugging Face's flat rows."""

    fields: dict[str, Any]
    location: str  # For error messages.
    is_text: bool = False  # The values are CSV cells, so lists and missing values are strings.
    is_partial: bool = False  # Other rows may have more answers to the same question.
    is_unannotated: bool = False  # A labelling tool exported it, but nobody has labelled it.


def normalize_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` with the standard name added for each field that has another one."""
    has_answers = "answers" in record or "answers.text" in record
    if has_answers and record.keys() >= _NAMES_BY_FIELD.keys():
        return record
    fields = {normalize_column_name(name): value for name, value in record.items()} | record
    context_names = [name for name in _CONTEXT_NAMES if name in fields]
    has_bare_offset = "answer_start" in fields and not find_column(fields, ANSWER_NAMES)
    if has_bare_offset and "text" in context_names[1:]:  # As in Haystack's table export.
        fields["answer_text"] = fields["text"]
        context_names.remove("text")
    if len(context_names) > 1 and "context" not in fields:
        raise ValueError(f"the context may be any of {context_names}. Rename one to 'context'")
    for field, names in _NAMES_BY_FIELD.items():
        if name := find_column(fields, names):
            fields[field] = fields[name]
    return fields


def _replace_nan(value: Any) -> Any:
    """Return None for NaN, which pandas writes for a missing value."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _decode_list_cell(cell: Any) -> Any:
    """Return the value of a cell that cannot be answer text."""
    if not isinstance(cell, str):
        return _replace_nan(cell)
    if cell.strip() in _MISSING_CELLS:
        return None
    return parse_literal(cell) if cell.lstrip().startswith(("[", "{")) else cell


def _decode_answer_cell(cell: str, context: str) -> Any:
    """Return the answers in a cell. What stands in `context` is text, such as "None" or "[1]"."""
    text = cell.strip()
    if text in _MISSING_CELLS:
        return cell if text and re.search(rf"(?<!\w){re.escape(text)}(?!\w)", context) else ""
    if text == "[]":
        return []
    if text.startswith(("[", "{")) and text not in context:
        try:
            return parse_literal(text)
        except ValueError:
            if _LIST_START.match(text):
                raise
    if (match := _INTEGRAL_FLOAT.fullmatch(text)) and text not in context:
        return match[1]
    return cell


def _get_raw_answers(row: Row, name: str) -> Any:
    """Return the answers of the field `name`, combined with the offsets of a separate field."""
    answers = row.fields[name]
    if _has_mappings(answers):
        return answers
    is_literal_text = name == "answers.text" and not row.is_text
    start_name = find_column(row.fields, _START_NAMES[:1] if is_literal_text else _START_NAMES)
    start_cell = row.fields[start_name] if start_name else None
    starts = _decode_list_cell(start_cell)
    if isinstance(answers, str):
        if isinstance(starts, list) and isinstance(start_cell, str):
            answers = _decode_list_cell(answers)
        elif starts is None and answers == start_cell:
            answers = ""  # Both cells have the marker of a missing value.
        elif not is_literal_text:
            answers = _decode_answer_cell(answers, row.fields["context"])
    return answers if _has_mappings(answers) else {"text": answers, "answer_start": starts}


def _has_mappings(answers: Any) -> bool:
    return isinstance(answers, dict) or (isinstance(answers, list) and dict in map(type, answers))


def _list_answer_pairs(raw_answers: Any) -> list[tuple[Any, Any]]:
    """Return the (text, answer_start) pairs of a list of answers, or of a mapping of columns."""
    if isinstance(raw_answers, list):
        return [pair for answer in raw_answers for pair in _list_answer_pairs(answer)]
    if not isinstance(raw_answers, dict):
        return [(raw_answers, None)]
    if "text" not in raw_answers:
        raise ValueError(f"an answer has no 'text', only {list(raw_answers)}")
    texts, starts = raw_answers["text"], _replace_nan(raw_answers.get("answer_start"))
    if not isinstance(starts, list):
        is_list = isinstance(texts, list)
        return [(text, starts or None) for text in texts] if is_list else [(texts, starts)]
    texts = texts if isinstance(texts, list) else [texts]
    if texts and starts and len(texts) != len(starts):
        raise ValueError(f"it has {len(texts)} answer texts and {len(starts)} answer_start values")
    return list(itertools.zip_longest(texts, starts))


def parse_offset(offset: Any) -> int | None:
    """Return an offset that may be missing, a float, or text such as `36`, `36,0` or `3.6E+01`."""
    if type(offset) is int:
        return offset
    if _replace_nan(offset) is None or offset == "":
        return None
    try:
        is_float_text = isinstance(offset, str) and _FLOAT_OFFSET.fullmatch(offset.strip())
        return int(float(offset.replace(",", ".")) if is_float_text else offset)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"answer_start must be an integer or null; got {offset!r}") from error


def _parse_answer(text: Any, start: Any, context: str) -> Answer:
    if isinstance(text, float) and text.is_integer() and str(text) not in context:
        text = int(text)  # pandas converts a column of integers with a missing value to floats.
    if isinstance(text, list | dict | bytes):
        raise ValueError(f"an answer's text must be a string; got a {type(text).__name__}")
    return Answer(str(text), parse_offset(start))


def _parse_answers(pairs: list[tuple[Any, Any]], context: str) -> tuple[Answer, ...]:
    """Return the answers whose text is neither missing nor blank."""
    return tuple(
        _parse_answer(text, start, context)
        for text, start in pairs
        if _replace_nan(text) is not None and str(text).strip()
    )


def _check_no_answer_offsets(pairs: list[tuple[Any, Any]], row: Row) -> None:
    """Raise if an answer without text has an offset inside the context, since its text was lost.

    For example, pandas reads the text "None" as NaN. The offsets -1 and 0 are placeholders.
    """
    for text, raw_start in pairs:
        start = parse_offset(raw_start) if row.is_text else raw_start
        if isinstance(start, int | float) and 0 < start < len(row.fields["context"]):
            raise ValueError(
                f"its answer has answer_start {start} but the text {text!r}. Restore the text, "
                "or set answer_start to -1 if the question is unanswerable"
            )


def is_quac_no_answer(text: str, context: str) -> bool:
    """Return True if `text` is the token that QuAC appends to each context to mean no answer."""
    return text.strip() == _QUAC_NO_ANSWER and context.rstrip().endswith(_QUAC_NO_ANSWER)


def _parse_gold_answers(row: Row, *, labelled: bool) -> tuple[Answer, ...] | None:
    fields, context = row.fields, row.fields["context"]
    flag = str(fields.get("is_impossible")).lower()
    is_impossible = (flag.strip() if row.is_text else flag) in _TRUE_VALUES
    name = find_column(fields, ANSWER_NAMES)
    is_null = name == "answers" and _replace_nan(fields[name]) is None
    if not name or (is_null and not labelled):
        return () if is_impossible else None
    if is_null and flag == "false":
        raise ValueError("its answers are null, but is_impossible is false")
    pairs = _list_answer_pairs(_get_raw_answers(row, name))
    answers = _parse_answers(pairs, context)
    if not answers and not is_impossible:
        _check_no_answer_offsets(pairs, row)
    if is_quac_no_answer(_QUAC_NO_ANSWER, context):
        spans = tuple(answer for answer in answers if not is_quac_no_answer(answer.text, context))
        # As in QuAC's scorer, there is no answer if at least half of the references say so.
        answers = spans if 2 * len(spans) > len(answers) else ()
    if is_impossible and answers:
        raise ValueError("it has an answer and is_impossible")
    return answers


def has_single_answer(row: Row, question: Question) -> bool:
    """Return True if the row's answer is plain text, as in a table with one row per answer."""
    value = row.fields.get(find_column(row.fields, ANSWER_NAMES) or "answers")
    if not question.answers or isinstance(value, list | dict):
        return False
    return str(value).startswith(question.answers[0].text)


def parse_question(row: Row, *, labelled: bool) -> Question:
    """Return the question of `row`. Raise KeyError for a missing field, or ValueError."""
    fields = row.fields
    text, context = fields["question"], fields["context"]
    for name, value in ("question", text), ("context", context):
        if not isinstance(value, str):
            raise ValueError(f"its {name} must be a string; got {str(value)[:40]}")
    if row.is_text and not (text.strip() or context.strip()):
        raise ValueError("its question and context are empty")
    id_ = fields["id"].strip() or None if row.is_text else _replace_nan(fields["id"])
    if id_ is None:
        raise KeyError("id")
    try:
        answers = _parse_gold_answers(row, labelled=labelled)
    except ValueError:
        if labelled or "answers" in fields or "answers.text" in fields:
            raise
        answers = None  # A field such as `answer` may mean something else, and is not required.
    plausible = None
    if raw_answers := _decode_list_cell(fields.get("plausible_answers")):
        plausible = next(iter(_parse_answers(_list_answer_pairs(raw_answers), context)), None)
    title = str(_replace_nan(fields.get("title")) or "")
    return Question(str(id_), text, context, title, answers, plausible)
