"""CSV and TSV files, with any separator."""

import csv
import io
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from bidaf.data.formats.columns import RequiredColumns, normalize_column_name
from bidaf.data.formats.content import MAX_SOURCE_BYTES

_MAX_PREAMBLE_LINES = 50
_MAX_HEADER_CHARACTERS = 10_000


def _open_text(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")


def _find_header(content: bytes, required: RequiredColumns) -> tuple[int, dict[str, Any]]:
    """Return the index of the first line that names the `required` columns, and its dialect."""
    preamble = itertools.islice(_open_text(content), _MAX_PREAMBLE_LINES)
    lines = [line[:_MAX_HEADER_CHARACTERS] for line in preamble]
    # Other separators come last, because a title above the header may contain them.
    for pattern in r"[,;\t|]", r'[^\w"\r\n]':
        for index, line in enumerate(lines):
            for separator in dict.fromkeys(re.findall(pattern, line)):
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                if required.are_among(names):
                    is_padded = separator != " " and f"{separator} " in line
                    return index, {"delimiter": separator, "skipinitialspace": is_padded}
    raise ValueError(
        f"it is neither JSON, Parquet nor Arrow, and no header line names the columns {required}. "
        f"Its first line is {''.join(lines[:1]).strip()[:80]!r}"
    )


def _read_lines(
    content: bytes, header_index: int, dialect: dict[str, Any]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of the header and of each non-blank row."""
    reader = csv.reader(itertools.islice(_open_text(content), header_index, None), **dialect)
    line_number = header_index + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line_number, cells
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(
            f"the row at line {line_number} has an unbalanced quote: {error}"
        ) from error


def _is_unquoted_tsv(content: bytes, header_index: int, dialect: dict[str, Any]) -> bool:
    """Return True for a TSV file whose quotes are plain text, as Google Sheets writes it."""
    if dialect["delimiter"] != "\t" or b'"' not in content or b'""' in content:
        return False
    try:
        deque(_read_lines(content, header_index, dialect | {"strict": True}), 0)
    except csv.Error:
        return True
    return False


def read_delimited_records(
    content: bytes, required: RequiredColumns, *, is_verbatim: bool
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number, and its cells by normalized column name.

    With `is_verbatim`, a stray quote is an error, and a cell keeps its leading spaces unless the
    header has them too.
    """
    csv.field_size_limit(MAX_SOURCE_BYTES)  # The default is below the limit of a context.
    header_index, dialect = _find_header(content, required)
    dialect["strict"] = is_verbatim
    dialect["skipinitialspace"] |= not is_verbatim and dialect["delimiter"] != " "
    if _is_unquoted_tsv(content, header_index, dialect):
        dialect["quoting"] = csv.QUOTE_NONE
    lines = _read_lines(content, header_index, dialect)
    names = list(map(normalize_column_name, next(lines)[1]))
    if repeated_names := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"the header has the column {repeated_names[0]!r} more than once")
    column_count = len(names)
    while not names[-1]:
        names.pop()
    for line_number, cells in lines:
        if len(cells) < len(names) or any(map(str.strip, cells[column_count:])):
            raise ValueError(
                f"line {line_number} has {len(cells)} cells, and the header has {len(names)}. "
                f"It starts with {cells[0][:40]!r}. Add the missing cells, or quote each cell "
                f"that contains {dialect['delimiter']!r} or a line break"
            )
        yield line_number, dict(zip(names, cells, strict=False))
