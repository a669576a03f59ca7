"""The input layer: a word's embeddings, concatenated and projected to the hidden size."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bidaf.data.collation import Batch
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.model.dropout import Dropout
from bidaf.model.embeddings import CharEmbedding, Embedding, SubwordEmbedding, WordEmbedding
from bidaf.model.matching import WordMatch, compute_exact_match_features
from bidaf.model.settings import EMBEDDING_REGISTRY, ModelSettings, resolve_class

_HIGHWAY_LAYER_COUNT = 2


class Highway(nn.Module):
    """A highway layer."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.gate, self.transform = nn.Linear(size, size), nn.Linear(size, size)

    def forward(self, x: Tensor) -> Tensor:
        """Return a gated interpolation of `x` and its transform."""
        return torch.lerp(x, F.relu(self.transform(x)), torch.sigmoid(self.gate(x)))


class TokenEmbedder(nn.Module):
    """Applies each enabled embedding, a projection, a highway network and the match features."""

    def __init__(self, settings: ModelSettings, resources: EmbeddingResources) -> None:
        super().__init__()
        embeddings: dict[str, Embedding] = {}
        word_vector_size = settings.hidden
        if settings.words.vectors:
            embeddings["words"] = word_embedding = WordEmbedding(settings.words, resources)
            word_vector_size = word_embedding.frozen_size
        if settings.chars.encoder != "none":
            embeddings["chars"] = CharEmbedding(settings.chars, resources, word_vector_size)
        if settings.subwords.encoder != "none":
            embeddings["subwords"] = SubwordEmbedding(settings.subwords, resources)
        dropout_rates = {name: getattr(settings, name).dropout for name in embeddings}
        for name, extra_settings in settings.extra.items():
            embeddings[f"extra_{name}"] = resolve_class(EMBEDDING_REGISTRY[name][1])(
                extra_settings, resources
            )
            dropout_rates[f"extra_{name}"] = extra_settings.dropout
        self._embeddings = embeddings  # `nn.ModuleDict` loses the type of its values.
        self.parts = nn.ModuleDict(embeddings)
        self.dropouts = nn.ModuleDict(
            {
                name: Dropout(settings.dropout if rate is None else rate)
                for name, rate in dropout_rates.items()
            }
        )
        sizes = {name: embedding.width for name, embedding in embeddings.items()}
        self.merge: nn.Module | None = None
        if settings.merge.kind == "mlp" and {"chars", "subwords"} <= sizes.keys():
            self.merge = nn.Sequential(
                nn.Linear(sizes.pop("chars") + sizes.pop("subwords"), settings.merge.hidden),
                nn.ReLU(),
                nn.Linear(settings.merge.hidden, settings.merge.width),
            )
            sizes["merged"] = settings.merge.width
        self.projection = nn.Linear(sum(sizes.values()), settings.hidden, bias=False)
        self.highway = nn.Sequential(
            *(Highway(settings.hidden) for _ in range(_HIGHWAY_LAYER_COUNT))
        )
        self.match = nn.Linear(3, settings.hidden, bias=False) if settings.exact_match else None
        self.word_match = WordMatch(settings.hidden) if settings.word_match else None
        self._has_per_token_dropout = settings.dropout_masks == "element"

    def compute_features(self, words: Sequence[str]) -> dict[str, Tensor]:
        """Return each embedding's feature table for `words`, by embedding name."""
        return {name: embedding.features(words) for name, embedding in self._embeddings.items()}

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the context and the question, [time, batch, hidden], and their word similarity.

        The similarity is None without `model.word_match`. Each distinct word is embedded once.
        """
        word_indices = torch.cat([batch.context.words, batch.question.words])
        vectors = {name: embedding(batch.features[name]) for name, embedding in self.parts.items()}
        word_vectors = vectors.get("words")
        apply_dropout_per_token = self._has_per_token_dropout and self.training
        if apply_dropout_per_token:
            vectors = {name: F.embedding(word_indices, rows) for name, rows in vectors.items()}
        vectors = {name: self.dropouts[name](rows) for name, rows in vectors.items()}
        if self.merge is not None:
            merge_input = torch.cat([vectors.pop("chars"), vectors.pop("subwords")], -1)
            vectors["merged"] = self.merge(merge_input)
        x = self.highway(self.projection(torch.cat(list(vectors.values()), -1)))
        if not apply_dropout_per_token and x.is_cuda:
            # On CUDA, `index_select` would accumulate gradients in bfloat16.
            x = F.embedding(word_indices, x)
        elif not apply_dropout_per_token:
            x = x.index_select(0, word_indices.flatten()).unflatten(0, word_indices.shape)
        if self.match is not None:
            x = x + self.match(compute_exact_match_features(batch))
        context, question = x.split([len(batch.context.words), len(batch.question.words)])
        if self.word_match is None:
            return context, question, None
        return self.word_match(context, question, batch, word_vectors)
