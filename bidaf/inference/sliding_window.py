"""Sliding-window inference over a split, shared by evaluation, ensembles and the predictor."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from bidaf.data.collation import Collator
from bidaf.data.windows import make_inference_batches, make_sliding_windows
from bidaf.inference.decoding import SpanLogProbs
from bidaf.model.bidaf import BiDAF

_MAX_BATCH_TOKENS = {"cpu": 12_000, "cuda": 40_000}


@contextlib.contextmanager
def _use_float32_eval_mode(model: BiDAF) -> Iterator[None]:
    """Disable dropout, gradients and TF32, so that a score depends on neither batch nor device."""
    cudnn_rnn: Any = torch.backends.cudnn.rnn
    was_training = model.training
    previous_precision, cudnn_rnn.fp32_precision = cudnn_rnn.fp32_precision, "ieee"
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        cudnn_rnn.fp32_precision = previous_precision
        model.train(was_training)


def compute_log_probs(
    model: BiDAF, collator: Collator, questions: np.ndarray | None = None, micro_batches: int = 1
) -> SpanLogProbs:
    """Return the log-probabilities over the full context of each of `questions` (default: all).

    A long context is split into overlapping windows. Each token takes its log-odds against the
    null position from the window in which it has the most surrounding context.
    """
    split = collator.split
    questions = np.arange(len(split)) if questions is None else questions
    bounds = np.concatenate([[0], np.cumsum(split.context_length[questions] + 1)])
    null_columns = np.zeros(len(split), np.int64)
    null_columns[questions] = bounds[:-1]
    windows = make_sliding_windows(split, questions, model.settings.window)
    # Adjacent windows of one context divide their overlap at its midpoint. A window supplies its
    # positions in the interval (lower_bounds, upper_bounds].
    is_same_question = windows.question[1:] == windows.question[:-1]
    midpoints = (windows.offset[1:] + windows.offset[:-1] + windows.length[:-1]) // 2
    lower_bounds = np.append(0, np.where(is_same_question, midpoints - windows.offset[1:], 0))
    upper_bounds = np.append(
        np.where(is_same_question, midpoints - windows.offset[:-1], windows.length[:-1]),
        windows.length[-1],
    )
    log_odds = np.zeros((2, bounds[-1]), np.float32)
    max_batch_tokens = _MAX_BATCH_TOKENS[collator.device.type] // micro_batches
    with _use_float32_eval_mode(model):
        for rows in make_inference_batches(windows, max_batch_tokens):
            batch = windows[rows]
            log_probs = model(collator(batch)).cpu().numpy()  # [start or end, window, position]
            positions = np.arange(log_probs.shape[2])
            mask = (positions > lower_bounds[rows, None]) & (positions <= upper_bounds[rows, None])
            columns = (null_columns[batch.question] + batch.offset)[:, None] + positions
            log_odds[:, columns[mask]] = (log_probs - log_probs[:, :, :1])[:, mask]
    return SpanLogProbs(log_odds, bounds).normalize()
