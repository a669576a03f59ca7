"""Reading predictions: the official mapping, n-best lists, and records with an id and a text."""

from collections.abc import Iterator, Mapping
from typing import Any

from bidaf.data.formats.columns import (
    ID_NAMES,
    RequiredColumns,
    find_column,
    normalize_column_name,
)
from bidaf.data.formats.content import SizeLimit
from bidaf.data.formats.documents import Document, read_documents, unwrap_table
from bidaf.errors import UserError, format_first_items
from bidaf.formatting import escape_csv_formula
from bidaf.storage.locations import PathOrUri

_PREDICTION_NAMES = (
    *("predicted", "prediction_text", "prediction", "predictions", "predicted_answer"),
    *("predicted_text", "pred", "predictionstring"),
)
# Beside one of `_PREDICTION_NAMES`, such a column is the gold answer.
_ANSWER_NAMES = "answer", "answer_text", "text"
_COLUMNS = RequiredColumns((ID_NAMES, _PREDICTION_NAMES + _ANSWER_NAMES))


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object. A repeated key would lose a prediction, so it raises ValueError."""
    values = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key {key!r} occurs more than once")
        values[key] = value
    return values


def get_best_text(prediction: Any) -> Any:
    """Return the text of a `Prediction`, of a candidate, or of the best one of an n-best list."""
    if isinstance(prediction, list) and prediction:
        # The lists of `predict` are in the order that their threshold gives.
        probabilities: list[Any] = [
            isinstance(item, Mapping)
            and "no_answer_probability" not in item
            and item.get("probability")
            for item in prediction
        ]
        is_scored = all(type(probability) in (int, float) for probability in probabilities)
        prediction = prediction[probabilities.index(max(probabilities)) if is_scored else 0]
    if isinstance(prediction, Mapping):
        name = find_column(prediction, _PREDICTION_NAMES + _ANSWER_NAMES)
        return prediction[name] if name else prediction
    return getattr(prediction, "text", prediction)


def _parse_record(record: Any, location: str) -> tuple[str, Any]:
    """Return the id and the prediction of a table row. Raises ValueError."""
    if not isinstance(record, Mapping):
        raise ValueError(f"{location} must be an object; got {str(record)[:40]}")
    fields = {normalize_column_name(str(name)): value for name, value in record.items()}
    names = [name for name in _PREDICTION_NAMES if name in fields]
    names = names or [name for name in _ANSWER_NAMES if name in fields]
    id_name = find_column(fields, ID_NAMES)
    if not (id_name and names):
        raise ValueError(
            f"{location} must have the fields id and prediction_text; got "
            f"{format_first_items(record, 12)}"
        )
    if len(names) > 1:
        raise ValueError(f"{location} has several prediction fields: {', '.join(names)}")
    prediction = fields[names[0]]
    # pandas reads an empty cell as NaN, and writes that as null.
    is_missing = prediction is None or prediction != prediction
    return str(fields[id_name]), "" if is_missing else prediction


def parse_prediction_records(records: list[Any]) -> list[tuple[str, Any]]:
    """Return the id and the prediction of each record. Raises ValueError."""
    return [_parse_record(record, f"item {number}") for number, record in enumerate(records, 1)]


def _iter_pairs(document: Document, id_by_cell: dict[str, str]) -> Iterator[tuple[str, Any]]:
    if document.is_text:
        cell, text = _parse_record(document.value, document.location)
        yield id_by_cell.get(cell) or id_by_cell.get(cell.strip(), cell), text
        return
    value = document.value
    has_question_ids = isinstance(value, dict) and any(key in id_by_cell for key in value)
    if not has_question_ids:
        value = unwrap_table(value, _COLUMNS)
    if isinstance(value, list):
        yield from parse_prediction_records(value)
    elif not isinstance(value, dict):
        raise ValueError('expected {"ID": "ANSWER", ...}, or a list of records')
    elif not has_question_ids and find_column(set(map(normalize_column_name, value)), ID_NAMES):
        yield _parse_record(value, document.location or "the object")
    else:
        yield from value.items()


def read_prediction_pairs(path: PathOrUri, question_ids: list[str]) -> list[tuple[str, Any]]:
    """Return each id of a predictions file with its value, which `get_best_text` takes."""
    # A cell may contain the id verbatim, escaped as `predict` writes it, or padded.
    id_by_cell = {
        format_id(id_): id_
        for format_id in (str.strip, str, escape_csv_formula)
        for id_ in question_ids
    }
    documents = read_documents(
        path, SizeLimit(path), _COLUMNS, is_verbatim=False, object_hook=_build_object
    )
    try:
        pairs = [pair for document in documents for pair in _iter_pairs(document, id_by_cell)]
        if not pairs:
            raise ValueError("it contains no predictions")
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a valid predictions file: {error}.") from error
    return pairs
