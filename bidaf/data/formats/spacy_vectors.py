"""The vectors of spaCy pipelines, and floret tables, which compute a vector for any word."""

import itertools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bidaf.data.formats.content import READ_ERRORS
from bidaf.errors import UserError

_FLORET_BATCH_SIZE = 1000


def compute_floret_rows(table: Any, words: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the vectors of `words` from spaCy's `Vectors`, sorted so as to reveal no text."""
    from spacy.attrs import LOWER, NORM

    for batch in itertools.batched(sorted(words), _FLORET_BATCH_SIZE):
        keys = [word.lower() for word in batch] if table.attr in (LOWER, NORM) else batch
        yield from zip(batch, table.get_batch(keys), strict=True)


def read_spacy_rows(
    directory: Path,
    row_filter: Callable[[int, str], bool],
    required_words: Collection[str],
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the rows of a pipeline's `vocab` directory that pass `row_filter`.

    A floret table has no rows by word. It yields `required_words` and the pipeline's own words.
    """
    from spacy.vocab import Vocab

    try:
        vocab = Vocab().from_disk(directory, exclude=["lookups"])
    except READ_ERRORS as error:
        raise UserError(f"Cannot read vectors from {directory}: {error}") from error
    table = vocab.vectors
    if not table.size:
        raise UserError(f"{directory.parent} has no word vectors. Use an _md or _lg pipeline.")
    if table.mode == "floret":
        # The pipeline stores no frequencies, and short words tend to be the frequent ones.
        ranked_words = sorted(filter(str.isalpha, vocab.strings), key=lambda w: (len(w), w))
        words = {word for rank, word in enumerate(ranked_words) if row_filter(rank, word)}
        yield from compute_floret_rows(table, words.union(required_words))
        return
    for rank, (key, row) in enumerate(table.key2row.items()):
        if key in vocab.strings and row_filter(rank, word := vocab.strings[key]):
            yield word, table.data[row]
