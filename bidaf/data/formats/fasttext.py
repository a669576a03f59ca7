"""fastText's binary models, which gensim parses."""

import mmap
import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bidaf.build_gensim import require_gensim
from bidaf.data.formats.content import is_compressed, open_decompressed

_MAGIC = (793712314).to_bytes(4, "little")
_MAGIC_AND_VERSION_BYTES = 8  # Files from before 2017 have neither.
_ARGUMENTS = struct.Struct("<12id")  # dim, ws, epoch, minCount, neg, wordNgrams, loss, model, ...
_DICTIONARY_HEADER = struct.Struct("<3iq")  # Counts of entries, words, labels and tokens.
_ENTRY_TAIL_BYTES = 10  # A word's terminator, count and type.
_SUPERVISED_MODEL = 3
HEADER_BYTES = _ARGUMENTS.size


def is_fasttext_header(prefix: bytes) -> bool:
    """Return True if a file that starts with `prefix` is a fastText model of any version."""
    if prefix.startswith(_MAGIC) or len(prefix) < HEADER_BYTES:
        return prefix.startswith(_MAGIC)
    dim, window, *_, loss, model = _ARGUMENTS.unpack_from(prefix)[:8]
    return 0 < dim < 1 << 16 and 0 <= window < 1 << 16 and 1 <= loss <= 4 and 1 <= model <= 3


def _check_model(content: mmap.mmap) -> None:
    """Raise for a model that gensim cannot read. It never returns from a truncated dictionary."""
    has_magic = content[: len(_MAGIC)] == _MAGIC
    position = _MAGIC_AND_VERSION_BYTES * has_magic
    arguments = _ARGUMENTS.unpack_from(content, position)
    if arguments[7] == _SUPERVISED_MODEL:
        raise ValueError(
            "it is a supervised fastText model, which gensim cannot read. Give its .vec file"
        )
    position += _ARGUMENTS.size
    entry_count, word_count, _, _ = _DICTIONARY_HEADER.unpack_from(content, position)
    if entry_count != word_count:
        raise ValueError(
            "its header is not fastText's. For a floret model, give its .floret or .vec file"
        )
    position += _DICTIONARY_HEADER.size + 8 * has_magic
    for _ in range(entry_count):
        if (word_end := content.find(b"\0", position)) < 0:
            raise ValueError("the file is truncated in its list of words")
        position = word_end + _ENTRY_TAIL_BYTES
    row_count, dim = struct.unpack_from("<2q", content, position + has_magic)
    if position + has_magic + 16 + 4 * row_count * dim > len(content):
        raise ValueError("the file is truncated in its vectors")


def _load_vectors(path: str) -> Iterator[tuple[str, np.ndarray]]:
    from gensim.models.fasttext import load_facebook_vectors

    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            _check_model(data)
        vectors = load_facebook_vectors(path)
    except struct.error as error:
        raise ValueError("the file is truncated") from error
    except (AssertionError, NotImplementedError, LookupError, ArithmeticError) as error:
        raise ValueError(f"gensim cannot read this fastText model: {error}") from error
    return zip(vectors.index_to_key, vectors.vectors, strict=False)


def read_fasttext_rows(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Return each word with its vector, most frequent first. Raises ValueError."""
    require_gensim(str(path))
    if not is_compressed(path):
        return _load_vectors(str(path))
    # gensim would interpret compressed bytes as vector values.
    with open_decompressed(path) as (stream, _), tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        return _load_vectors(copy.name)
