"""Building word-vector assets from a file, a spaCy pipeline or the training text."""

import itertools
import zlib
from collections import Counter
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bidaf.build_gensim import is_gensim_installed, require_gensim
from bidaf.data.downloads import resolve_or_download
from bidaf.data.formats.spacy_vectors import read_spacy_rows
from bidaf.data.source_specs import (
    TRAIN_FASTTEXT,
    TRAIN_SVD,
    TRAIN_WORD2VEC,
    SourceKind,
    parse_source,
)
from bidaf.data.split import TokenizedSplit
from bidaf.data.vector_files import is_fasttext_binary, read_vectors
from bidaf.data.vocabulary import WordVectors, get_case_variants
from bidaf.errors import UserError
from bidaf.storage.assets import Asset

# A source is rejected if its coverage is below both limits.
_MIN_WORD_COVERAGE, _MIN_TOKEN_COVERAGE = 0.05, 0.2
_MAX_SENTENCE_LENGTH = 10_000  # gensim truncates longer sentences.
_MAX_COMPARED_WORDS = 1000


def _requires_gensim(source: str) -> bool:
    if parse_source(source).kind is SourceKind.FILE:
        return is_fasttext_binary(Path(source).expanduser())
    return source in (TRAIN_WORD2VEC, TRAIN_FASTTEXT)


def check_gensim_available(sources: Iterable[str]) -> None:
    """Raise a UserError if one of the vector `sources` requires gensim and it is not installed.

    Imports neither gensim nor spaCy, and downloads nothing.
    """
    if not is_gensim_installed():
        for source in filter(_requires_gensim, sources):
            require_gensim(source)


def _train_skip_gram_vectors(
    source: str, sentences: list[list[str]], dim: int, min_count: int
) -> dict[str, np.ndarray]:
    """Train with gensim. A single worker and a fixed hash function make it deterministic."""
    require_gensim(source)
    from gensim.models import FastText, Word2Vec

    chunks = [
        sentence[start : start + _MAX_SENTENCE_LENGTH]
        for sentence in sentences
        for start in range(0, len(sentence), _MAX_SENTENCE_LENGTH)
    ]
    is_fasttext = source == TRAIN_FASTTEXT
    options = {"bucket": min(200_000, 10 * len(chunks))} if is_fasttext else {}
    model = (FastText if is_fasttext else Word2Vec)(
        chunks,
        vector_size=dim,
        sg=1,
        epochs=3,
        sample=1e-4 if sum(map(len, chunks)) > 1e6 else 1e-3,
        min_count=min_count,
        workers=1,
        hashfxn=lambda text: zlib.crc32(text.encode()),
        **options,
    )
    return {word: model.wv[word] for word in model.wv.index_to_key}


def train_vectors(
    source: str, sentences: list[list[str]], dim: int, *, min_count: int = 2
) -> dict[str, np.ndarray]:
    """Return the vectors of `train:METHOD` for the words with at least `min_count` occurrences."""
    if max(Counter(itertools.chain.from_iterable(sentences)).values(), default=0) < min_count:
        raise UserError(
            f"{source}: no word occurs {min_count} times in the training text, so there is nothing "
            "to train vectors on. If the text is written without spaces, set data.language."
        )
    if source == TRAIN_SVD:
        from bidaf.data.svd_vectors import train_svd_vectors  # scipy is slow to import.

        return train_svd_vectors(sentences, dim, min_count)
    return _train_skip_gram_vectors(source, sentences, dim, min_count)


def find_spacy_vocab_directory(source: str) -> Path:
    """Return the `vocab` directory of the pipeline that `spacy:NAME_OR_PATH` names."""
    name = parse_source(source).value
    root = Path(name)
    if name.isidentifier() and (package := find_spec(name)) and package.origin:
        root = Path(package.origin).parent
    vector_paths = [*root.glob("vocab/vectors"), *root.glob("*/vocab/vectors")]
    if not vector_paths:
        raise UserError(
            f"{source} is neither an installed spaCy pipeline nor the directory of one. "
            "Install it with: python -m spacy download NAME"
        )
    return vector_paths[0].parent


def _load_vectors(
    source: str, train: TokenizedSplit, frequent_word_count: int, trained_dim: int
) -> dict[str, np.ndarray]:
    kind = parse_source(source).kind
    if kind is SourceKind.TRAINED:
        sentences = [[train.words[id_] for id_ in ids] for ids in train.get_token_id_lists()]
        return train_vectors(source, sentences, trained_dim)
    training_words = {variant for word in train.words[1:] for variant in get_case_variants(word)}

    def is_retained(rank: int, word: str) -> bool:
        return rank < frequent_word_count or word in training_words

    if kind is SourceKind.SPACY:
        directory = find_spacy_vocab_directory(source)
        return dict(read_spacy_rows(directory, is_retained, train.words[1:]))
    return read_vectors(resolve_or_download(source), is_retained, train.words[1:])


def compute_vector_coverage(vectors: WordVectors, train: TokenizedSplit) -> tuple[float, float]:
    """Return the fractions of the training words and of the training tokens that have a vector."""
    has_vector = vectors.lookup_rows(train.words) > 0
    return float(has_vector[1:].mean()), float(np.average(has_vector, weights=train.word_counts))


def build_vectors(
    source: str, train: TokenizedSplit, frequent_word_count: int, trained_dim: int
) -> Asset:
    """Return the vectors of the training words and of the most frequent words of `source`."""
    vectors = _load_vectors(source, train, frequent_word_count, trained_dim)
    vectors.pop("", None)
    matched_variants = (
        next((variant for variant in get_case_variants(word) if variant in vectors), None)
        for word in train.words
    )
    training_rows = [vectors[word] for word in dict.fromkeys(matched_variants) if word]
    if not training_rows:
        raise UserError(f"{source} has a vector for none of the training words.")
    with np.errstate(over="ignore"):
        table = np.array(list(vectors.values()), np.float16)
    if not (is_finite := np.isfinite(table).all(1)).all():
        word = list(vectors)[int(is_finite.argmin())]
        raise UserError(
            f"{source}: the vector of {word!r} contains NaN or exceeds the float16 limit of 65,504."
        )
    mean = np.array(training_rows).mean(0, np.float64)
    # Exported models store this name, so it omits the user's directories.
    source_name = Path(source).name
    asset = WordVectors.build_asset(list(vectors), table, mean, source_name)
    word_coverage, token_coverage = compute_vector_coverage(WordVectors(asset), train)
    if word_coverage < _MIN_WORD_COVERAGE and token_coverage < _MIN_TOKEN_COVERAGE:
        raise UserError(
            f"{source} covers only {word_coverage:.1%} of the training words and "
            f"{token_coverage:.1%} of the tokens. Check that it is for the language of the data."
        )
    return asset


def extend_vectors(pretrained: WordVectors, new: WordVectors) -> Asset:
    """Return a pretrained model's vectors, followed by those of `new` for its missing words."""
    old_words, new_words = pretrained.words.to_pylist(), new.words.to_pylist()
    old_row_by_word = {word: row for row, word in enumerate(old_words, 1)}
    shared_rows = [
        (old_row_by_word[word], row)
        for row, word in enumerate(new_words, 1)
        if word in old_row_by_word
    ]
    old_rows, new_rows = np.array(shared_rows[:_MAX_COMPARED_WORDS], int).reshape(-1, 2).T
    if pretrained.width != new.width or not np.allclose(
        pretrained.table[old_rows], new.table[new_rows], atol=1e-2
    ):
        raise UserError(
            f"The model of train.init_from was trained on the vectors of {pretrained.source}, and "
            f"those of {new.source} differ from them."
        )
    added_rows = [row for row, word in enumerate(new_words, 1) if word not in old_row_by_word]
    table = np.concatenate([pretrained.table[1:], new.table[added_rows]])
    words = old_words + [new_words[row - 1] for row in added_rows]
    return WordVectors.build_asset(words, table, pretrained.mean, pretrained.source)
