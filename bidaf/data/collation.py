"""Collating windows into padded batches of tensors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bidaf.data.split import NULL_WORD_ID, TokenizedSplit
from bidaf.data.windows import Windows


class _PaddingMultiples(NamedTuple):
    """The dimensions of a batch are padded to multiples of these."""

    context: int
    question: int
    words: int


# On a GPU, padding is cheap and each distinct shape requires its own CUDA graph.
_PADDING_MULTIPLES = {"cpu": _PaddingMultiples(4, 8, 64), "cuda": _PaddingMultiples(32, 32, 1024)}


@dataclass
class PaddedSequences:
    """Right-padded, time-major sequences. Position 0 is the null token."""

    words: Tensor  # [time, batch] -> index among the batch's distinct words
    lengths: Tensor  # [batch]


@dataclass
class Batch:
    """The inputs and labels of a batch of windows."""

    features: dict[str, Tensor]  # By embedding name: [distinct words, ...]
    forms: Tensor  # [distinct words, 3]
    context: PaddedSequences
    question: PaddedSequences
    spans: Tensor  # [batch, 2]
    plausible_starts: Tensor  # [batch]


class FlatBatch(NamedTuple):
    """A batch packed into one tensor, so that it is transferred to the device in one copy."""

    values: Tensor
    shape: tuple[int, ...]  # Batch size, context length, question length, distinct word count.


def _round_up_size(size: int, min_multiple: int) -> int:
    """Round up to one of 8 sizes per doubling: oneDNN and cuDNN build kernels for each shape."""
    multiple = max(min_multiple, 2 ** size.bit_length() // 16)
    return -(-size // multiple) * multiple


def round_up_to_padded_length(token_count: int) -> int:
    """Return the largest context length that is padded to the same size as `token_count`."""
    return _round_up_size(token_count + 1, _PADDING_MULTIPLES["cpu"].context) - 1


class Collator:
    """Builds the batches of one split. The per-word feature tables stay on the device."""

    def __init__(
        self, split: TokenizedSplit, features: dict[str, Tensor], device: torch.device
    ) -> None:
        self.split = split
        self.device = device
        self._features = {name: table.to(device) for name, table in features.items()}
        self._forms = torch.tensor(split.forms, device=device)

    def _pad_word_ids(self, starts: np.ndarray, lengths: np.ndarray, multiple: int) -> np.ndarray:
        """Return the word ids of the token ranges after a null token, [time, batch]."""
        time = np.arange(_round_up_size(int(lengths.max()) + 1, multiple))[:, None]
        is_token = (time > 0) & (time <= lengths)
        word_ids = np.full(is_token.shape, NULL_WORD_ID)
        word_ids[is_token] = self.split.tokens[(starts + time - 1)[is_token]]
        return word_ids

    def collate_flat(self, windows: Windows) -> FlatBatch:
        """Return the batch of `windows` as one tensor on the device."""
        split, questions = self.split, windows.question
        multiples = _PADDING_MULTIPLES[self.device.type]
        question_lengths = split.question_length[questions]
        context = self._pad_word_ids(
            split.context_start[questions] + windows.offset, windows.length, multiples.context
        )
        question = self._pad_word_ids(
            split.question_start[questions], question_lengths, multiples.question
        )
        word_ids, rows = np.unique(np.concatenate([context, question]), return_inverse=True)
        word_count = _round_up_size(len(word_ids), multiples.words)
        parts = (
            np.pad(word_ids, (0, word_count - len(word_ids))),
            rows,
            windows.length + 1,
            question_lengths + 1,
            windows.get_answer_spans(split).T,
            windows.get_plausible_starts(split),
        )
        values = torch.from_numpy(np.concatenate(parts, None, dtype=np.int64))
        if self.device.type == "cuda":  # Pinned memory makes the copy asynchronous.
            values = values.pin_memory().to(self.device, non_blocking=True)
        return FlatBatch(values, (len(windows), len(context), len(question), word_count))

    def unflatten_batch(self, flat_batch: FlatBatch) -> Batch:
        """Unpack `flat_batch`, and look up the features of its words."""
        batch_size, context_length, question_length, word_count = flat_batch.shape
        word_ids = flat_batch.values[:word_count]
        rows = flat_batch.values[word_count:].view(-1, batch_size)
        context, question, lengths, spans, plausible_starts = rows.split(
            [context_length, question_length, 2, 2, 1]
        )
        return Batch(
            {name: table[word_ids] for name, table in self._features.items()},
            self._forms[word_ids],
            PaddedSequences(context, lengths[0]),
            PaddedSequences(question, lengths[1]),
            spans.T,
            plausible_starts[0],
        )

    def __call__(self, windows: Windows) -> Batch:
        return self.unflatten_batch(self.collate_flat(windows))
