"""The files that gensim's `save` writes. They are pickles, and none of their code is executed."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bidaf.build_gensim import require_gensim
from bidaf.data.formats.content import open_decompressed

PICKLE_MAGICS = b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"


class _InertObject:
    """Replaces every class and function of a pickle, and only stores what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        """Ignore an item of a mapping, such as a `defaultdict`."""

    def extend(self, items: object) -> None:
        """Ignore the items of a sequence, such as a `deque`."""


class _InertUnpickler(pickle.Unpickler):
    """Builds only built-in containers and inert objects."""

    def find_class(self, module: str, name: str) -> type:
        """Return a new inert class, since a pickle can set the attributes of one."""
        return type(name, (_InertObject,), {})


def _to_array(pickled: _InertObject) -> np.ndarray:
    """Return the array of floats that NumPy pickled."""
    if pickled.state:
        _, shape, dtype, is_fortran, content = pickled.state
    else:  # Protocol 5.
        content, dtype, shape, order = pickled.arguments[:4]
        is_fortran = order == "F"
    if isinstance(content, _InertObject):  # Protocol 2 stores bytes as text.
        content = content.arguments[0]
    buffer = content.encode("latin1") if isinstance(content, str) else content
    item_type = dtype.state[1] + dtype.arguments[0]
    return np.frombuffer(buffer, item_type).reshape(shape, order="F" if is_fortran else "C")


def _to_word(key: Any) -> str:
    if isinstance(key, _InertObject):  # A NumPy scalar: its type, and its bytes.
        return key.arguments[1].decode("utf-32-le").rstrip("\0")
    return str(key)


def _load_array(attributes: dict[str, Any], prefix: str, *names: str) -> np.ndarray | None:
    """Return the first of the attributes `names`. gensim saves a large one in a separate file."""
    for name in names:
        if name in attributes.get("__numpys", ()):
            if Path(f"{prefix}.{name}.npz").exists():
                with np.load(f"{prefix}.{name}.npz") as archive:
                    return np.asarray(archive["val"])
            return np.asarray(np.load(f"{prefix}.{name}.npy", mmap_mode="r"))
        if isinstance(array := attributes.get(name), _InertObject):
            return _to_array(array)
    return None


def _compose_fasttext_vectors(
    words: list[str], attributes: dict[str, Any], prefix: str
) -> np.ndarray | None:
    """Return the mean of each word's own row and its n-grams' rows, which `save` omits."""
    word_rows = _load_array(attributes, prefix, "vectors_vocab")
    ngram_rows = _load_array(attributes, prefix, "vectors_ngrams")
    if word_rows is None or ngram_rows is None or not len(ngram_rows):
        return word_rows
    require_gensim(prefix)
    from gensim.models.fasttext import ft_ngram_hashes

    table = word_rows.copy()
    for row, word in zip(table, words, strict=True):
        hashes = ft_ngram_hashes(word, attributes["min_n"], attributes["max_n"], len(ngram_rows))
        row[:] = (row + ngram_rows[hashes].sum(0)) / (len(hashes) + 1)
    return table


def read_gensim_rows(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Return each word with its vector, most frequent first. Raises ValueError or OSError."""
    try:
        with open_decompressed(path) as (stream, _):
            model = _InertUnpickler(stream, encoding="latin1").load()
        attributes, prefix = getattr(model, "state", None) or {}, str(path)
        if "wv" in attributes:
            attributes, prefix = attributes["wv"].state, f"{prefix}.wv"
        words = list(
            map(_to_word, attributes.get("index_to_key") or attributes.get("index2word") or ())
        )
        table = _load_array(attributes, prefix, "vectors", "syn0")
        if table is None:
            table = _compose_fasttext_vectors(words, attributes, prefix)
    except (pickle.UnpicklingError, TypeError, AttributeError, LookupError, MemoryError) as error:
        raise ValueError(f"it is a truncated or unsupported pickle: {error}") from error
    if table is None or table.ndim != 2 or not 0 < len(words) <= len(table):
        raise ValueError("it is a pickle, but not of gensim's KeyedVectors, Word2Vec or FastText")
    return zip(words, table, strict=False)
