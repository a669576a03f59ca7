"""The lengths, mask and per-sequence reversal of a right-padded batch."""

from typing import Any

import torch
from torch import Tensor

from bidaf.data.collation import PaddedSequences


class SequenceLayout:
    """The positions of the non-padding tokens in a right-padded batch.

    `lengths` is [batch] in int64 and counts the null token. `mask` is [batch, time] and is False
    at padding.
    """

    def __init__(self, sequences: PaddedSequences) -> None:
        step_count, batch_size = sequences.words.shape
        time = torch.arange(step_count, device=sequences.words.device)[:, None]
        is_token = time < sequences.lengths
        self.lengths, self.mask = sequences.lengths, is_token.T
        reversed_time = torch.where(is_token, sequences.lengths - 1 - time, time)
        batch_indices = torch.arange(batch_size, device=time.device)
        self._permutation = (reversed_time * batch_size + batch_indices).flatten()

    def reverse(self, x: Tensor) -> Tensor:
        """Return `x`, [time, batch, ...], with each sequence reversed within its length."""
        return _ReverseSequencesFunction.apply(x, self._permutation)


class _ReverseSequencesFunction(torch.autograd.Function):
    """A permutation that is its own inverse, so its gradient needs no scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, permutation: Tensor) -> Tensor:
        ctx.permutation = permutation
        return x.flatten(0, 1).index_select(0, permutation).view(x.shape)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None]:
        return d_output.flatten(0, 1).index_select(0, ctx.permutation).view(d_output.shape), None
