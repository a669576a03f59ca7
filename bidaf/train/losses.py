"""The training losses, summed over a batch. Position 0 is the null (no-answer) position."""

import torch
from torch import Tensor

from bidaf.model.span_head import renormalize_without_null


def compute_span_loss(log_probs: Tensor, spans: Tensor, no_answer_weight: float = 1.0) -> Tensor:
    """Return the NLL of the starts and ends of `spans` [batch, 2].

    `log_probs` is [2, batch, time]. `no_answer_weight` scales the unanswerable examples.
    """
    weights = torch.where(spans[:, :1] == 0, no_answer_weight, 1.0)  # [batch, 1]
    return -(log_probs.gather(2, spans.T[:, :, None]) * weights).sum()


def compute_plausible_answer_loss(log_probs: Tensor, starts: Tensor) -> Tensor:
    """Return the NLL of the plausible answers' `starts` [batch], excluding the null position.

    A start of 0 means that the example has no plausible answer, and adds no loss.
    """
    start_log_probs = renormalize_without_null(log_probs[0])  # [batch, time - 1]
    target_log_probs = start_log_probs.gather(1, (starts - 1).clamp(min=0)[:, None])[:, 0]
    return -(target_log_probs * (starts > 0)).sum()
