"""Word embeddings from pretrained vectors, characters and subwords, and their plugin API."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bidaf.data.vocabulary import PAD_ID, UNK_ID, EmbeddingResources, WordVectors, lookup_indices
from bidaf.errors import UserError
from bidaf.model.settings import (
    EMBEDDING_REGISTRY,
    CharSettings,
    ExtraSettings,
    SubwordSettings,
    WordSettings,
)


class Embedding(nn.Module):
    """The base class of embeddings, which map words to vectors of size `width`.

    A plugin's constructor receives its settings and the `EmbeddingResources`, by position.
    """

    width: int

    def features(self, words: Sequence[str]) -> Tensor:
        """Return one row per word. It runs once per split. The empty string is the null token."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        """Return [words, width] for these rows of the table that `features` returned."""
        raise NotImplementedError


def register_embedding[EmbeddingClass: type[Embedding]](
    name: str, settings: type[ExtraSettings]
) -> Callable[[EmbeddingClass], EmbeddingClass]:
    """Return a class decorator that registers an embedding under `model.extra.NAME`."""

    def register_class(embedding: EmbeddingClass) -> EmbeddingClass:
        EMBEDDING_REGISTRY[name] = settings, embedding
        return embedding

    return register_class


class FrozenVectors(nn.Module):
    """One source's pretrained vectors, memory-mapped and excluded from the state dict."""

    table: Tensor
    mean: Tensor

    def __init__(self, vectors: WordVectors, normalize: bool) -> None:
        super().__init__()
        self.normalize = normalize
        # torch warns about a read-only array, but nothing writes to this one.
        with warnings.catch_warnings(action="ignore"):
            self.register_buffer("table", torch.from_numpy(vectors.table), persistent=False)
        self.register_buffer("mean", torch.tensor(vectors.mean), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the vectors at `rows` in float32. Row 0, for a missing word, is zero."""
        vectors = self.table.index_select(0, rows).float()
        if not self.normalize:
            return vectors
        target_norm = (rows > 0)[:, None] * len(self.mean) ** 0.5
        return F.normalize(vectors - self.mean, dim=1) * target_norm


class WordEmbedding(Embedding):
    """The concatenated vectors of each pretrained source, and optionally a trainable copy."""

    def __init__(self, settings: WordSettings, resources: EmbeddingResources) -> None:
        super().__init__()
        self._vectors = [resources.vectors[name] for name in settings.vectors]
        self._training_words = resources.vocabulary.words
        self._fills_missing_vectors = settings.missing == "borrow"
        sizes = [vectors.width for vectors in self._vectors]
        if self._fills_missing_vectors and len(set(sizes)) > 1:
            raise UserError(
                "model.words.missing: borrow requires vector sources of equal dimension, but "
                f"{settings.vectors} have dimensions {sizes}."
            )
        self.sources = nn.ModuleList(
            FrozenVectors(vectors, settings.normalize) for vectors in self._vectors
        )
        self.width = self.frozen_size = sum(sizes)
        # The trainable copy is stored as a delta from the frozen vectors, so a word outside the
        # training set keeps its pretrained vector, and a step updates only the batch's rows.
        self.change: nn.Embedding | None = None
        if settings.trainable_copy:
            zeros = torch.zeros(len(self._training_words), self.width)
            self.change = nn.Embedding.from_pretrained(zeros, False, padding_idx=0, sparse=True)
            self.width *= 2

    def features(self, words: Sequence[str]) -> Tensor:
        """Return each word's row in each source, then its row in the trainable copy, if any."""
        rows = [vectors.lookup_rows(words) for vectors in self._vectors]
        if self.change is not None:
            rows.append(lookup_indices(words, self._training_words).clip(0))
        return torch.from_numpy(np.stack(rows, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Return [words, width]: the frozen vectors, then the trainable copy, if any."""
        source_vectors = [source(features[:, index]) for index, source in enumerate(self.sources)]
        if self._fills_missing_vectors:
            has_vector_masks = (features[:, : len(source_vectors), None] > 0).unbind(1)
            fallback = source_vectors[-1]  # Becomes the vector of the first source that has one.
            for vectors, has_vector in zip(
                source_vectors[-2::-1], has_vector_masks[-2::-1], strict=True
            ):
                fallback = torch.where(has_vector, vectors, fallback)
            source_vectors = [
                torch.where(has_vector, vectors, fallback)
                for vectors, has_vector in zip(source_vectors, has_vector_masks, strict=True)
            ]
        frozen = torch.cat(source_vectors, 1) if len(source_vectors) > 1 else source_vectors[0]
        if self.change is None:
            return frozen
        # A sparse gradient has no fixed shape, which CUDA graphs require.
        delta = F.embedding(features[:, -1], self.change.weight, 0, sparse=features.is_cpu)
        return torch.cat([frozen, frozen + delta], 1)


def _max_pool_words(activations: Tensor, word_count: int) -> tuple[Tensor, Tensor]:
    """Return each channel's maximum within each word, and its position."""
    # On a channels-last image, pooling uses torch's vectorized CPU kernel.
    image = activations.view(word_count, 1, -1, activations.shape[-1]).permute(0, 3, 1, 2)
    maxima, positions = F.max_pool2d(image, (1, image.shape[3]), return_indices=True)
    return maxima.flatten(1), positions.flatten(1)


class _PooledConvolutionFunction(torch.autograd.Function):
    """Max-pooled sums of rows of `filtered`. The backward pass visits only the argmax positions."""

    @staticmethod
    def forward(ctx: Any, filtered: Tensor, rows: Tensor) -> Tensor:
        activations = F.embedding_bag(rows.flatten(0, 1), filtered, mode="sum")
        maxima, positions = _max_pool_words(activations, len(rows))
        ctx.save_for_backward(filtered, rows, positions)
        return maxima

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None]:
        filtered, rows, positions = ctx.saved_tensors
        d_filtered = torch.zeros_like(filtered)
        for tap_rows in rows.unbind(2):
            d_filtered.scatter_add_(0, tap_rows.gather(1, positions), d_output)
        return d_filtered, None


class PooledConvolution(nn.Module):
    """A convolution over a word's symbols (characters or subwords), then ReLU and max-pooling."""

    def __init__(self, dim: int, channel_count: int, kernel_size: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.filters = nn.Linear(kernel_size * dim, channel_count)

    def forward(self, table: Tensor, symbols: Tensor) -> Tensor:
        """Return [words, channels] for `symbols`, [words, length], which indexes `table`."""
        ngrams = symbols.unfold(1, self.kernel_size, 1)  # [words, positions, kernel]
        if len(table) * 4 < ngrams.shape[0] * ngrams.shape[1]:
            # With a small table, it is cheaper to filter each symbol once and sum the results.
            filters = self.filters.weight.unflatten(1, (self.kernel_size, -1)).permute(1, 2, 0)
            filtered = (table @ filters).flatten(0, 1).float()  # [kernel * symbols, channels]
            rows = ngrams + torch.arange(self.kernel_size, device=table.device) * len(table)
            maxima = _PooledConvolutionFunction.apply(filtered, rows)
        else:
            activations = F.linear(F.embedding(ngrams, table).flatten(2), self.filters.weight)
            maxima, _ = _max_pool_words(activations, len(symbols))
        return F.relu(maxima + self.filters.bias)


def _prepend_padding_row(table: Tensor) -> Tensor:
    """Return `table` with a leading row of zeros for the padding id."""
    return F.pad(table, (0, 0, PAD_ID + 1, 0))


class CharEmbedding(Embedding):
    """A pooled convolution over a word's characters."""

    def __init__(
        self, settings: CharSettings, resources: EmbeddingResources, word_vector_size: int
    ) -> None:
        super().__init__()
        self._vocabulary, self._max_char_count = resources.vocabulary, settings.length
        self.width = settings.channels or word_vector_size
        self.table = nn.Parameter(
            torch.randn(len(resources.vocabulary.characters) + UNK_ID, settings.dim)
        )
        kernel_size = (
            settings.length if settings.encoder == "flat" else min(settings.kernel, settings.length)
        )
        self.convolution = PooledConvolution(settings.dim, self.width, kernel_size)

    def features(self, words: Sequence[str]) -> Tensor:
        """Return the character ids, [words, model.chars.length]."""
        return torch.from_numpy(self._vocabulary.encode_characters(words, self._max_char_count))

    def forward(self, features: Tensor) -> Tensor:
        """Return [words, width] for these character ids."""
        return self.convolution(_prepend_padding_row(self.table), features.long())


class SubwordEmbedding(Embedding):
    """The concatenated vectors of a word's subword pieces, or a pooled convolution over them."""

    def __init__(self, settings: SubwordSettings, resources: EmbeddingResources) -> None:
        super().__init__()
        assert resources.subwords is not None
        self._subwords, self._max_piece_count = resources.subwords, settings.pieces
        table = torch.randn(len(self._subwords.pieces) + UNK_ID, settings.dim)
        if self._subwords.vectors is not None:
            pretrained = torch.tensor(self._subwords.vectors[:, : settings.dim])
            table.zero_()[UNK_ID:, : pretrained.shape[1]] = pretrained / pretrained.std()
        self.table = nn.Parameter(table, requires_grad=not settings.frozen)
        self.convolution: PooledConvolution | None = None
        self.width = settings.pieces * settings.dim
        if settings.encoder == "cnn":
            kernel_size = min(settings.kernel, settings.pieces)
            self.convolution = PooledConvolution(settings.dim, settings.channels, kernel_size)
            self.width = settings.channels

    def features(self, words: Sequence[str]) -> Tensor:
        """Return the piece ids, [words, model.subwords.pieces]."""
        return torch.from_numpy(self._subwords.encode_words(words, self._max_piece_count))

    def forward(self, features: Tensor) -> Tensor:
        """Return [words, width] for these piece ids."""
        if self.convolution is None:
            return F.embedding(features.long(), _prepend_padding_row(self.table)).flatten(1)
        return self.convolution(_prepend_padding_row(self.table), features.long())
