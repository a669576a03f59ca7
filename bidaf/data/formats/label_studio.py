"""Label Studio's exports: JSON with one task per question, or JSON-MIN, CSV and TSV."""

from typing import Any

from bidaf.data.formats.literals import parse_literal
from bidaf.data.formats.rows import ANSWER_NAMES, Row, normalize_fields


def is_task(record: dict[str, Any]) -> bool:
    """Return True for a task of the full JSON export."""
    return isinstance(record.get("data"), dict) and "question" not in record


def is_flat_export(record: dict[str, Any]) -> bool:
    """Return True for a row of the exports that have one row per annotation."""
    has_standard_fields = "answers" in record and "context" in record
    return "annotation_id" in record and "annotator" in record and not has_standard_fields


def _is_span(value: Any) -> bool:
    return isinstance(value, dict) and "start" in value and "end" in value


def _convert_span(span: dict[str, Any], context: str) -> dict[str, Any]:
    text = span.get("text") or context[span["start"] : span["end"]]
    if text not in context:
        text = text.replace("\\n", "\n")  # The editor escapes the line breaks of a selection.
    return {"text": text, "answer_start": span["start"]}


def _convert_spans(spans: list[dict[str, Any]], context: str) -> list[dict[str, Any]]:
    """Return the spans that are labelled "Answer", or all spans if none has that label."""
    answer_spans = [span for span in spans if "answer" in map(str.lower, span.get("labels", ()))]
    return [_convert_span(span, context) for span in answer_spans or spans]


def _convert_annotation(annotation: dict[str, Any], context: str) -> list[dict[str, Any]]:
    results = annotation.get("result") or []
    spans = [result["value"] for result in results if _is_span(result.get("value"))]
    return _convert_spans(spans, context) or [
        {"text": text}
        for result in results
        if result.get("type") == "textarea" and result.get("from_name", "").lower() in ANSWER_NAMES
        for text in result["value"]["text"]
    ]


def _create_unannotated_row(fields: dict[str, Any], location: str, is_text: bool = False) -> Row:
    other_fields = {name: value for name, value in fields.items() if name not in ANSWER_NAMES}
    return Row(other_fields, location, is_text, is_unannotated=True)


def adapt_task(task: dict[str, Any], location: str) -> Row:
    """Return the row of a task, with the answers of all annotations that were not skipped."""
    fields = ({"id": task["id"]} if "id" in task else {}) | normalize_fields(task["data"])
    try:
        annotations = [
            annotation
            for annotation in task.get("annotations") or task.get("completions") or ()
            if not (annotation.get("was_cancelled") or annotation.get("skipped"))
        ]
        if not annotations or "context" not in fields:
            return _create_unannotated_row(fields, location)
        fields["answers"] = [
            answer
            for annotation in annotations
            for answer in _convert_annotation(annotation, fields["context"])
        ]
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{location} has a malformed annotation: {error!r}") from error
    return Row(fields, location)


def adapt_flat_export(fields: dict[str, Any], location: str, is_text: bool) -> Row:
    """Return the row of one annotation. Its spans are in a field that the project names."""
    if fields["annotation_id"] in (None, "") or "context" not in fields:
        return _create_unannotated_row(fields, location, is_text)
    try:
        spans: list[dict[str, Any]] = []
        for value in fields.values():
            is_encoded = isinstance(value, str) and value.startswith('[{"') and '"end"' in value
            items = parse_literal(value) if is_encoded else value
            spans += filter(_is_span, items) if isinstance(items, list) else ()
        if spans or fields.keys().isdisjoint(ANSWER_NAMES):
            fields = fields | {"answers": _convert_spans(spans, fields["context"])}
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{location} has a malformed annotation: {error!r}") from error
    return Row(fields, location, is_text, is_partial=True)
