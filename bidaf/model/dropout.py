"""Dropout with an optional mask that is constant over time."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """Inverted dropout. With `share_mask`, one mask is broadcast along the first dimension."""

    def __init__(self, rate: float, *, share_mask: bool = False) -> None:
        super().__init__()
        self.rate, self.share_mask = rate, share_mask

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` with dropout applied in training mode, and unchanged otherwise."""
        if not self.training or self.rate == 0:
            return x
        # Random number generation is slow on a CPU, so each 64-bit sample covers four elements.
        shape = x.shape[1:] if self.share_mask else x.shape
        bits = x.new_empty(shape.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        noise = bits.view(torch.int16)[: shape.numel()].view(shape).float()
        return x * noise.ge_((self.rate - 0.5) * 2**16).div_(1 - self.rate).to(x.dtype)
