"""Word vectors from a truncated SVD of the positive pointwise mutual information (PPMI) matrix."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

_WINDOW_SIZE = 5  # Tokens on each side, as in word2vec.
_CONTEXT_SMOOTHING = 0.75  # Exponent of the context counts. It lowers the PMI of rare contexts.
_CHUNK_TOKENS = 250_000  # Tokens whose pairs are in memory at the same time.
_OVERSAMPLE_COUNT = 16
_POWER_ITERATION_COUNT = 4
_MEAN_NORM = 1.0  # About that of train:word2vec's vectors.


def _generate_chunks(sentences: list[list[str]], word_ids: dict[str, int]) -> Iterator[np.ndarray]:
    """Yield the ids of the known words. Padding with -1 keeps each window inside its sentence."""
    chunk: list[int] = []
    for sentence in sentences:
        chunk += [word_ids[word] for word in sentence if word in word_ids] + [-1] * _WINDOW_SIZE
        if len(chunk) >= _CHUNK_TOKENS:
            yield np.array(chunk, np.int32)
            chunk = []
    yield np.array(chunk, np.int32)


def count_cooccurrences(sentences: list[list[str]], words: list[str]) -> sparse.csr_array:
    """Return symmetric co-occurrence counts, [words, words], weighted linearly by proximity.

    The weights are integers, so the sums do not depend on the order of `sentences`.
    """
    shape = len(words), len(words)
    counts = sparse.csr_array(shape, dtype=np.int64)
    for ids in _generate_chunks(sentences, {word: index for index, word in enumerate(words)}):
        for distance in range(1, _WINDOW_SIZE + 1):
            left, right = ids[:-distance], ids[distance:]
            is_pair = (left >= 0) & (right >= 0)
            weights = np.full(is_pair.sum(), _WINDOW_SIZE + 1 - distance, np.int64)
            counts += sparse.csr_array((weights, (left[is_pair], right[is_pair])), shape)
    return (counts + counts.T).sorted_indices()


def compute_ppmi(counts: sparse.csr_array) -> sparse.csr_array:
    """Return max(0, log(P(word, context) / (P(word) P(context)))) for symmetric `counts`."""
    totals = counts.sum(1)
    context_weights = totals**_CONTEXT_SMOOTHING
    ppmi = counts.astype(np.float64)
    ppmi.data *= context_weights.sum()
    ppmi.data /= np.repeat(totals, np.diff(ppmi.indptr)) * context_weights[ppmi.indices]
    ppmi.data = np.log(ppmi.data).clip(0)
    ppmi.eliminate_zeros()
    return ppmi


def _compute_truncated_svd(matrix: sparse.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `rank` left singular vectors and singular values, the largest first.

    Randomized subspace iteration with a fixed seed. Unlike ARPACK, it accepts any rank, and its
    running time does not depend on convergence.
    """
    size = matrix.shape[0]
    basis = np.random.default_rng(0).standard_normal((size, min(size, rank + _OVERSAMPLE_COUNT)))
    for _ in range(_POWER_ITERATION_COUNT + 1):
        basis = matrix.T @ basis
        basis = matrix @ basis
        basis = linalg.qr(basis, mode="economic", overwrite_a=True)[0]
    projection = matrix.T @ basis
    squared_values, rotation = linalg.svd(projection.T @ projection)[1:]
    return basis @ rotation[:rank].T, np.sqrt(squared_values[:rank])


def train_svd_vectors(
    sentences: list[list[str]], dim: int, min_count: int
) -> dict[str, np.ndarray]:
    """Return a vector for each word that occurs at least `min_count` times, most frequent first.

    The result does not depend on the order of `sentences`. With fewer than `dim` words, the
    remaining components are zero.
    """
    word_counts = Counter(itertools.chain.from_iterable(sentences))
    words = [word for word, count in word_counts.items() if count >= min_count]
    if not words:
        return {}
    words.sort(key=lambda word: (-word_counts[word], word))
    ppmi = compute_ppmi(count_cooccurrences(sentences, words))
    vectors, singular_values = _compute_truncated_svd(ppmi, dim)
    # The sign of a singular vector is arbitrary, so make its largest component positive.
    signs = np.sign(vectors[np.abs(vectors).argmax(0), np.arange(vectors.shape[1])])
    vectors *= signs * np.sqrt(singular_values)
    vectors *= _MEAN_NORM / (np.linalg.norm(vectors, axis=1).mean() or 1)
    table = np.zeros((len(words), dim), np.float32)
    table[:, : vectors.shape[1]] = vectors
    return dict(zip(words, table, strict=True))
