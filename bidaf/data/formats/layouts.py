"""The layouts of questions in documents: nested in articles or paragraphs, or flat."""

from collections.abc import Iterable, Iterator
from typing import Any

from bidaf.data.formats import label_studio, mrqa
from bidaf.data.formats.documents import Document, unwrap_table
from bidaf.data.formats.rows import QUESTION_COLUMNS, Row, normalize_fields
from bidaf.errors import UserError


def _join_location(parent: str, child: str) -> str:
    return f"{parent}, {child}" if parent else child


def _check_object(value: Any, location: str) -> None:
    if not isinstance(value, dict):
        raise ValueError(
            f"{location or 'its content'} is in neither SQuAD's nested format nor the flat "
            f"format: expected an object; got {str(value)[:40]}"
        )


def _get_field(parent: Any, name: str, expected_type: type, location: str) -> Any:
    _check_object(parent, location)
    if name not in parent:
        raise ValueError(f"{location} has no {name!r}")
    if not isinstance(parent[name], expected_type):
        kind = "string" if expected_type is str else "list"
        raise ValueError(f"{location}: {name} must be a {kind}; got {str(parent[name])[:40]}")
    return parent[name]


def _adapt_record(record: dict[str, Any], location: str, is_text: bool = False) -> Row:
    if label_studio.is_task(record):
        return label_studio.adapt_task(record, location)
    if label_studio.is_flat_export(record):
        return label_studio.adapt_flat_export(normalize_fields(record), location, is_text)
    fields = normalize_fields(record)
    if mrqa.is_question(fields):
        fields = mrqa.adapt_question(fields)
    # Haystack's annotation tool repeats a question for each of its answers.
    return Row(fields, location, is_text, is_partial="document_id" in fields)


def _iter_paragraph_rows(paragraph: Any, title: Any, location: str) -> Iterator[Row]:
    shared_fields = {"context": _get_field(paragraph, "context", str, location), "title": title}
    if "document_id" in paragraph:
        shared_fields["document_id"] = paragraph["document_id"]
    for record in _get_field(paragraph, "qas", list, location):
        _check_object(record, f"a question of {location}")
        yield _adapt_record(record | shared_fields, location)


def _iter_entry_rows(
    entry: Any, number: int, document: Document, is_article: bool
) -> Iterator[Row]:
    """Yield the rows of an article, a paragraph or a question. `number` is 0 outside a list."""

    def describe_location(kind: str) -> str:
        if number:
            return _join_location(document.location, f"{kind} {number}")
        return document.location or f"the {kind}"

    _check_object(entry, describe_location("item") if number else document.location)
    title = entry.get("title")
    if "paragraphs" in entry or (is_article and not entry.keys() & {"question", "qas"}):
        location = describe_location("article") + (f" {title!r}" if title else "")
        for index, paragraph in enumerate(_get_field(entry, "paragraphs", list, location), 1):
            yield from _iter_paragraph_rows(paragraph, title, f"{location}, paragraph {index}")
    elif "qas" in entry and "question" not in entry:
        yield from _iter_paragraph_rows(entry, title, describe_location("paragraph"))
    elif not mrqa.is_header(entry):
        yield _adapt_record(entry, describe_location("item"))


def _list_entries(value: Any) -> Any:
    """Return the articles, paragraphs or questions of a JSON value that is a collection of them."""
    if not isinstance(value, dict) or isinstance(value.get("question"), str):
        return value
    if isinstance(data := value.get("data"), dict):
        # `datasets` stores a SQuAD file with one article per row. Otherwise this is a task.
        return data if "paragraphs" in data else value
    if value and all(
        isinstance(row, dict) and QUESTION_COLUMNS.are_among(row) for row in value.values()
    ):
        return [{"id": label} | row for label, row in value.items()]  # pandas' orient="index".
    return unwrap_table(value, QUESTION_COLUMNS)


def _iter_document_rows(document: Document) -> Iterator[Row]:
    if document.is_text:
        yield _adapt_record(document.value, document.location, is_text=True)
        return
    entries = _list_entries(document.value)
    if not isinstance(entries, list):
        yield from _iter_entry_rows(entries, 0, document, is_article=False)
        return
    has_articles = any(isinstance(entry, dict) and "paragraphs" in entry for entry in entries)
    for number, entry in enumerate(entries, 1):
        yield from _iter_entry_rows(entry, number, document, has_articles)


def iter_rows(documents: Iterable[Document], path: str) -> Iterator[Row]:
    """Yield the rows of the `documents` of the file `path`."""
    for document in documents:
        try:
            yield from _iter_document_rows(document)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}: {error}.") from error
