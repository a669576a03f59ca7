"""Attention between the context and the question, and within the context.

Sequences are [time, batch, features] and masks are [batch, time], unless noted.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bidaf.model.dropout import Dropout


def mask_logits(logits: Tensor, mask: Tensor) -> Tensor:
    """Return `logits` in float32, with -inf where `mask` is False.

    The null token is never masked, so a softmax over any row is defined.
    """
    return logits.float() + torch.where(mask, 0.0, -torch.inf)


def to_batch_first(x: Tensor) -> Tensor:
    """Return a contiguous [batch, time, features] copy. `bmm` would make a slower one per use."""
    return x.transpose(0, 1).contiguous()


def _compute_attention_weights(
    similarity: Tensor, context_mask: Tensor, question_mask: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the softmax of [batch, question, context] over the question, and over the context."""
    question_weights = mask_logits(similarity, question_mask[:, :, None]).softmax(1)
    context_weights = mask_logits(similarity, context_mask[:, None]).softmax(2)
    return question_weights.to(similarity.dtype), context_weights.to(similarity.dtype)


class BidirectionalAttention(nn.Module):
    """Context-to-question and question-to-context attention with a trilinear similarity."""

    def __init__(self, input_size: int, dropout: Dropout, init_as_dot_product: bool) -> None:
        super().__init__()
        self.output_size = 4 * input_size
        bound = (6 / (input_size + 1)) ** 0.5
        self.context_weight, self.question_weight, self.product_weight = (
            nn.Parameter(torch.empty(input_size).uniform_(-bound, bound)) for _ in range(3)
        )
        if init_as_dot_product:
            nn.init.ones_(self.product_weight)
        self.dropout = dropout

    def compute_similarity(self, context: Tensor, question: Tensor) -> Tensor:
        """Return the similarity of each pair of tokens, [batch, question, context]."""
        context = to_batch_first(self.dropout(context)).mT
        question = to_batch_first(self.dropout(question))
        return torch.baddbmm(
            question @ self.question_weight[:, None],
            question * self.product_weight + self.context_weight,
            context,
        )

    def forward(
        self,
        context: Tensor,
        question: Tensor,
        similarity: Tensor,
        context_mask: Tensor,
        question_mask: Tensor,
    ) -> list[Tensor]:
        """Return [c, a, c * a, c * b] for context c and question q: a = S1 q, b = S1 (S2^T c).

        S1 and S2 are the softmax of `similarity` over the question and over the context.
        """
        question_weights, context_weights = _compute_attention_weights(
            similarity, context_mask, question_mask
        )
        question_weights = question_weights.transpose(1, 2)  # [batch, context, question]
        context_to_question = torch.bmm(question_weights, to_batch_first(question)).transpose(0, 1)
        attended_context = torch.bmm(context_weights, to_batch_first(context))
        question_to_context = torch.bmm(question_weights, attended_context).transpose(0, 1)
        return [
            context,
            context_to_question,
            context * context_to_question,
            context * question_to_context,
        ]


class EarlyAttention(nn.Module):
    """Residual cross-attention between the context's and the question's embeddings."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.key = nn.Linear(input_size, input_size)
        self.mix = nn.Linear(2 * input_size, input_size)

    def forward(
        self, context: Tensor, question: Tensor, context_mask: Tensor, question_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the context and the question, each updated by attending to the other."""
        context, question = to_batch_first(context), to_batch_first(question)
        similarity = torch.bmm(F.relu(self.key(question)), F.relu(self.key(context)).mT)
        question_weights, context_weights = _compute_attention_weights(
            similarity, context_mask, question_mask
        )
        return (
            self._add_residual(context, question_weights.mT @ question),
            self._add_residual(question, context_weights @ context),
        )

    def _add_residual(self, x: Tensor, attended: Tensor) -> Tensor:
        return (x + self.mix(torch.cat([x * attended, attended], 2))).transpose(0, 1)


class SelfAttention(nn.Module):
    """Single-head residual self-attention over the context."""

    def __init__(self, input_size: int, dropout: Dropout) -> None:
        super().__init__()
        self.head_size = max(input_size // 2, 1)
        self.project = nn.Linear(input_size, 3 * self.head_size)
        self.out = nn.Linear(self.head_size, input_size)
        self.dropout = dropout

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Return `x` plus its attention output."""
        query, key, value = self.project(x).transpose(0, 1)[:, None].split(self.head_size, 3)
        attended = F.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        return x + self.dropout(self.out(attended[:, 0].transpose(0, 1)))
