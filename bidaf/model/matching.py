"""Lexical matching between the question and the context, by word form and word vector.

Pairwise tensors are [batch, question, context]. Sequences are [time, batch, features].
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bidaf.data.collation import Batch
from bidaf.model.attention import to_batch_first

WORD_SIMILARITY_WEIGHT = 4.0  # Its coefficient in the attention's similarity.
_ALIGNMENT_INVERSE_TEMPERATURE = 10.0
_LOCAL_MATCH_RADIUS = 8  # In tokens.
_STEM_COLUMN = 2  # In `Batch.forms`.


def compute_exact_match_features(batch: Batch) -> Tensor:
    """Return [context + question, batch, 3]: 1 where a token's form occurs in the other text."""
    context, question = batch.forms[batch.context.words], batch.forms[batch.question.words]
    # [context, question, batch, 3]
    is_equal = (context[:, None] == question[None]).view(torch.uint8)
    has_match = torch.cat([is_equal.amax(1), is_equal.amax(0)])
    return (has_match * (torch.cat([context, question]) > 0)).float()


def _compute_stem_match_mask(batch: Batch) -> Tensor:
    stems = batch.forms[:, _STEM_COLUMN]
    context, question = stems[batch.context.words.T], stems[batch.question.words.T]
    return torch.where(question > 0, question, -1)[:, :, None] == context[:, None]


def compute_local_match_mask(batch: Batch) -> Tensor:
    """Return whether each question word's stem occurs within 8 tokens of each context position."""
    window_size = 2 * _LOCAL_MATCH_RADIUS + 1
    padded = F.pad(_compute_stem_match_mask(batch), (_LOCAL_MATCH_RADIUS + 1, _LOCAL_MATCH_RADIUS))
    counts = padded.cumsum(2, dtype=torch.int16)
    return counts[:, :, window_size:] > counts[:, :, :-window_size]


def _compute_word_similarity(
    batch: Batch, word_vectors: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """Return 1 for equal stems, else the cosine similarity clamped at 0. Padding gives 0."""
    stem_matches = _compute_stem_match_mask(batch).to(dtype)
    if word_vectors is None:
        return stem_matches
    unit_vectors = F.normalize(word_vectors.detach(), dim=1).to(dtype)
    question = F.embedding(batch.question.words.T, unit_vectors)
    context = F.embedding(batch.context.words.T, unit_vectors)
    return torch.maximum(question @ context.mT, stem_matches)


class WordMatch(nn.Module):
    """Adds word similarity features to the embeddings.

    Each token gets its maximum similarity to a token of the other text. Each context token also
    gets the embeddings of the question tokens that it aligns with.
    """

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.closest = nn.Parameter(torch.empty(input_size).uniform_(-2, 2))
        self.aligned = nn.Linear(input_size, input_size, bias=False)

    def forward(
        self, context: Tensor, question: Tensor, batch: Batch, word_vectors: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the updated context and question, and their word similarity.

        `word_vectors` has one row for each distinct word of `batch`.
        """
        similarity = _compute_word_similarity(batch, word_vectors, context.dtype)
        is_word = (batch.question.words.T > 0)[:, :, None]
        logits = similarity.float() * _ALIGNMENT_INVERSE_TEMPERATURE - 1e4 * ~is_word
        attention_weights = logits.softmax(1).to(context.dtype)
        attended = (attention_weights * similarity).mT @ to_batch_first(question)
        aligned = self.aligned(attended).transpose(0, 1)
        match_vector = self.closest.to(context.dtype)
        context = torch.addcmul(context + aligned, similarity.amax(1).T[:, :, None], match_vector)
        question = torch.addcmul(question, similarity.amax(2).T[:, :, None], match_vector)
        return context, question, similarity


class Coverage(nn.Module):
    """A feature that represents the question words that have no match near a context position."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.importance = nn.Linear(input_size, 1)

    def forward(self, question: Tensor, local_match_mask: Tensor, question_mask: Tensor) -> Tensor:
        """Return a weighted sum of the unmatched question states, [context, batch, features]."""
        question = to_batch_first(question)
        weighted = question * self.importance(question).sigmoid() * question_mask[:, :, None]
        return ((~local_match_mask).to(question.dtype).mT @ weighted).transpose(0, 1)
