"""Streaming readers of vector files, which parse only the rows that pass a filter."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from bidaf.data.formats.content import BUFFER_BYTES, READ_ERRORS, open_decompressed
from bidaf.data.formats.fasttext import HEADER_BYTES, is_fasttext_header, read_fasttext_rows
from bidaf.data.formats.gensim_pickles import PICKLE_MAGICS, read_gensim_rows
from bidaf.data.formats.spacy_vectors import compute_floret_rows
from bidaf.errors import UserError

RowFilter = Callable[[int, str], bool]  # Called with a row's frequency rank and its word.
_UTF8_BOM = b"\xef\xbb\xbf"
_MAX_LINE_BYTES = 1 << 20
_MAX_WORD_BYTES = 400
_SAMPLED_LINE_COUNT = 20
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
# Row count, dim, minn, maxn, hash count, hash seed, and the markers of a word's start and end.
_FLORET_HEADER = re.compile(rb"(?:\d+ ){6}[^\s\d]\S* [^\s\d]\S*\s*")
_COMMA_BETWEEN_NUMBERS = re.compile(rb"(?:\d, ?-?\d[\d.e \t-]{0,30}?){2}")


def read_vectors(
    path: Path, row_filter: RowFilter, required_words: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """Return the rows of a vector file that pass `row_filter`, by word.

    If a word has several rows, the first is used. A floret table has no rows by word, and gives
    the vectors of `required_words`.
    """
    vectors: dict[str, np.ndarray] = {}
    try:
        for word, vector in _read_rows(path, row_filter, required_words):
            vectors.setdefault(word, vector)
    except READ_ERRORS as error:
        raise UserError(f"Cannot read vectors from {path}: {error}") from error
    return vectors


def is_fasttext_binary(path: Path) -> bool:
    """Return True if `path` is a readable file in fastText's binary format, compressed or not."""
    try:
        return path.is_file() and is_fasttext_header(_read_prefix(path, HEADER_BYTES))
    except READ_ERRORS:  # `read_vectors` reports the cause.
        return False


def _read_prefix(path: Path, byte_count: int) -> bytes:
    with open_decompressed(path) as (stream, _):
        return stream.read(byte_count)


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _count_trailing_numbers(line: bytes) -> int:
    fields = line.split()
    # The first field is the word, unless the word is empty or a space.
    values = fields if line[:1].isspace() else fields[1:]
    return len(list(itertools.takewhile(_is_number, reversed(values))))


def _find_text_dim(lines: list[bytes], header_dim: int | None) -> int | None:
    """Return the dimension of the text rows `lines`, or None if they are binary.

    No single row decides, since any may have an unusual word or be malformed.
    """
    counts = list(map(_count_trailing_numbers, lines))
    # A word may contain spaces and numbers, so use the most common count of trailing numbers.
    dim = max(sorted(filter(None, counts)), key=counts.count, default=0)
    if header_dim and (header_dim in counts or not lines) and (header_dim > 1 or all(counts)):
        return header_dim
    if dim >= 2 and header_dim:
        raise ValueError(f"its header states {header_dim} dimensions, but its rows have {dim}")
    if dim >= 2:
        return dim
    if any(map(_COMMA_BETWEEN_NUMBERS.search, lines)):
        raise ValueError("its numbers contain commas; expected decimal points, and spaces between")
    if not header_dim:
        raise ValueError("expected UTF-8 lines of a word and its numbers, separated by spaces")
    return None


def _read_rows(
    path: Path, row_filter: RowFilter, required_words: Collection[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Detect the file's format from its first lines, and yield its rows."""
    prefix = _read_prefix(path, _MAX_LINE_BYTES)
    if is_fasttext_header(prefix) or prefix.startswith(PICKLE_MAGICS):
        read_model_rows = read_fasttext_rows if is_fasttext_header(prefix) else read_gensim_rows
        for rank, (word, vector) in enumerate(read_model_rows(path)):
            if row_filter(rank, word):
                yield word, vector.astype(np.float32)
        return
    lines = [line for line in prefix.removeprefix(_UTF8_BOM).split(b"\n") if line.strip()]
    if not lines:
        raise ValueError("the file is empty")
    if lines[0].strip().count(b"\r") > 1:
        raise ValueError("its lines end in a carriage return alone; expected line feeds")
    header = lines[0].split()
    has_header = len(header) == 2 and all(field.isdigit() for field in header)
    with open_decompressed(path) as (stream, _):
        if _FLORET_HEADER.fullmatch(lines[0]):
            yield from _read_floret_rows(stream, required_words)
            return
        row_count, header_dim = map(int, header) if has_header else (None, None)
        if dim := _find_text_dim(lines[has_header:][:_SAMPLED_LINE_COUNT], header_dim):
            yield from _read_text_rows(stream, dim, row_count, row_filter)
        else:
            yield from _read_binary_rows(stream, row_filter)


def _check_row_count(row_count: int, header_row_count: int) -> None:
    # Some programs write a header that counts one row too many.
    if row_count < header_row_count - 1:
        raise ValueError(
            f"the file is truncated: it has {row_count:,} of {header_row_count:,} rows"
        )


def _read_text_rows(
    stream: IO[bytes], dim: int, header_row_count: int | None, row_filter: RowFilter
) -> Iterator[tuple[str, np.ndarray]]:
    rank, line = -1 if header_row_count is None else -2, b""
    for line_number, line in enumerate(iter(lambda: stream.readline(_MAX_LINE_BYTES), b""), 1):
        if line_number == 1:
            line = line.removeprefix(_UTF8_BOM)
        first_fields = line[:_MAX_WORD_BYTES].split(None, 1)
        if not first_fields or (rank := rank + 1) < 0:
            continue
        # The first field is the full word unless the word contains spaces, which no token does.
        if not row_filter(rank, first_fields[0].decode(errors="replace")):
            continue
        word, *values = line.rsplit(None, dim)
        if len(values) == dim - 1 and line[:1].isspace():  # The word is itself a space.
            continue
        try:
            vector = np.array(values, np.float32).reshape(dim)
        except ValueError as error:
            if header_row_count is not None and rank >= header_row_count:
                continue  # gensim ignores whatever follows the rows that the header counts.
            raise ValueError(f"line {line_number} does not end in {dim} numbers") from error
        yield word.decode(errors="replace"), vector
    _check_row_count(rank + 1, header_row_count or 0)
    is_complete = line.endswith(b"\n") or rank >= (header_row_count or math.inf)
    if not is_complete and 0 < len(line.split()) < dim:
        raise ValueError(f"the file is truncated in line {line_number}")


def _is_shifted(word: bytes, previous_values: bytes) -> bool:
    """Return True if `word` starts with as many stray bytes as the previous row's word lost."""
    magnitudes = np.abs(np.frombuffer(previous_values, "<f4"))
    if ((magnitudes == 0) | ((magnitudes > 1e-15) & (magnitudes < 1e5))).all():
        return False  # The values are plausible, so the word is merely not UTF-8.
    for space in re.finditer(b" ", previous_values):
        lost_text, rest = previous_values[: space.end()], word[space.end() :]
        if rest and _REPLACEMENT not in (lost_text + rest).decode(errors="replace"):
            return True
    return False


def _read_binary_rows(stream: IO[bytes], row_filter: RowFilter) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the rows of word2vec's binary format: a word, a space and float32 values."""
    row_count, dim = map(int, stream.readline().split())
    buffer, position, previous_values = b"", 0, b""
    for rank in range(row_count):
        while (word_end := buffer.find(b" ", position)) < 0 or word_end + 1 + 4 * dim > len(buffer):
            chunk = stream.read(BUFFER_BYTES)
            if not chunk and not buffer[position:].strip():
                _check_row_count(rank, row_count)
                return
            if not chunk or len(buffer) - position > _MAX_LINE_BYTES:
                raise ValueError(f"row {rank + 1} of {row_count} is truncated")
            buffer, position = buffer[position:] + chunk, 0
        word = buffer[position:word_end].lstrip(b"\n").decode(errors="replace")
        if _REPLACEMENT in word and _is_shifted(buffer[position:word_end], previous_values):
            raise ValueError(
                f"the word of row {rank} contains a space, which the binary format cannot hold. "
                "Save the vectors as text"
            )
        position = word_end + 1 + 4 * dim
        previous_values = buffer[word_end + 1 : position]
        if row_filter(rank, word):
            yield word, np.frombuffer(buffer, "<f4", dim, word_end + 1).copy()


def _read_floret_rows(
    stream: IO[bytes], words: Collection[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the vectors of `words`, computed from a floret table of hashed n-grams."""
    from spacy.vectors import Vectors

    *numbers, bow, eow = stream.readline().decode("utf-8-sig").split()
    row_count, dim, minn, maxn, hash_count, hash_seed = map(int, numbers)
    rows = [vector for _, vector in _read_text_rows(stream, dim, None, lambda *_: True)]
    if len(rows) != row_count or not rows:
        raise ValueError(f"the floret table has {len(rows):,} of {row_count:,} rows")
    settings = {"minn": minn, "maxn": maxn, "hash_count": hash_count, "hash_seed": hash_seed}
    table = Vectors(data=np.array(rows), mode="floret", bow=bow, eow=eow, **settings)
    yield from compute_floret_rows(table, words)
