"""The top-level values of a file, whether it is JSON, CSV, Parquet or Arrow."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from bidaf.data.formats.columnar import COLUMNAR_MAGICS, read_columnar_records
from bidaf.data.formats.columns import RequiredColumns
from bidaf.data.formats.content import SizeLimit, read_decompressed
from bidaf.data.formats.delimited import read_delimited_records
from bidaf.errors import UserError
from bidaf.storage.locations import PathOrUri

_JSON_SUFFIXES = ".json", ".jsonl", ".ndjson"
_COLUMNAR_SUFFIXES = ".parquet", ".pq", ".arrow", ".feather"
_JSON_OR_EMPTY = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:[\[{]|\Z)")
_JSON_WHITESPACE = re.compile(r"[ \t\n\r]*")

ObjectHook = Callable[[list[tuple[str, Any]]], Any]


class Document(NamedTuple):
    """A JSON value, or a row of a table."""

    value: Any
    location: str  # Such as "line 7". It is empty for the only value of a JSON file.
    is_text: bool = False  # It is a CSV row, whose values are all strings.


def _read_json_documents(text: str, object_hook: ObjectHook | None) -> Iterator[Document]:
    decoder = json.JSONDecoder(object_pairs_hook=object_hook)
    line_number, start, end = 1, 0, 0

    def skip_whitespace(position: int) -> int:
        return _JSON_WHITESPACE.match(text, position).end()  # type: ignore[union-attr]

    while (position := skip_whitespace(end)) < len(text):
        line_number += text.count("\n", start, position)
        is_first, start = end == 0, position
        value, end = decoder.raw_decode(text, start)
        is_only_value = is_first and skip_whitespace(end) == len(text)
        yield Document(value, "" if is_only_value else f"line {line_number}")


def read_documents(
    path: PathOrUri,
    size_limit: SizeLimit,
    required: RequiredColumns,
    *,
    is_verbatim: bool = True,
    object_hook: ObjectHook | None = None,
) -> Iterator[Document]:
    """Yield the value of a JSON file, the lines of a JSON Lines file, or the rows of a table.

    `required` and `is_verbatim` apply to CSV. `object_hook` builds each JSON object from its pairs.
    """
    content, suffix = read_decompressed(path, size_limit)
    try:
        if content.startswith(COLUMNAR_MAGICS):
            for number, record in enumerate(read_columnar_records(content, size_limit), 1):
                yield Document(record, f"row {number}")
        elif suffix in _COLUMNAR_SUFFIXES and not content.lstrip().startswith((b"{", b"[")):
            raise ValueError(f"it is not a {suffix} file, and starts with {content[:40]!r}")
        elif suffix in _JSON_SUFFIXES or _JSON_OR_EMPTY.match(content):
            text = content.decode("utf-8-sig")
            del content
            yield from _read_json_documents(text, object_hook)
        else:
            for number, record in read_delimited_records(
                content, required, is_verbatim=is_verbatim
            ):
                yield Document(record, f"line {number}", is_text=True)
    except UnicodeDecodeError as error:
        excerpt = error.object[max(0, error.start - 20) : error.end + 10]
        raise UserError(f"{path} is not UTF-8 text, at {excerpt!r}. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        position = repr(rest) if error.pos < len(error.doc) else "the end of the file"
        raise UserError(f"{path} is not valid JSON: {error}, at {position}.") from error
    except RecursionError as error:
        raise UserError(f"{path} is not valid JSON: it is nested too deeply.") from error
    except (ValueError, OverflowError, OSError, csv.Error, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path}: {str(error).rstrip('. ')}.") from error
    size_limit.finish_file()


def transpose_columns(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the rows of a mapping whose columns are lists, or mappings by row label."""
    cells_by_name = {
        name: dict(enumerate(column)) if isinstance(column, list) else column
        for name, column in columns.items()
    }
    labels = dict.fromkeys(label for cells in cells_by_name.values() for label in cells)
    for label in labels:
        yield {name: cells[label] for name, cells in cells_by_name.items() if label in cells}


def unwrap_table(value: Any, required: RequiredColumns) -> Any:
    """Return the records of a JSON object that is a table, as pandas writes one, or `value`."""
    if not isinstance(value, dict):
        return value
    rows, names = value.get("data"), value.get("columns")
    if isinstance(rows, list):
        if isinstance(names, list) and all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
        return rows
    if all(isinstance(column, dict | list) for column in value.values()):
        return list(transpose_columns(value)) if required.are_among(value) else value
    return value
