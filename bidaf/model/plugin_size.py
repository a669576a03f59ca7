"""Measuring the size of a plugin's cell or embedding, by running it once on the CPU."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bidaf.data.collation import PaddedSequences
from bidaf.data.vocabulary import EmbeddingResources
from bidaf.model.settings import EMBEDDING_REGISTRY, ExtraSettings, resolve_class
from bidaf.ops.rnn.layout import SequenceLayout


@contextlib.contextmanager
def count_flops() -> Iterator[FlopCounterMode]:
    """Count the operations of inference. Fused kernels are off, since the counter omits them."""
    with (
        torch.no_grad(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        yield counter


def count_parameters(module: nn.Module) -> int:
    """Return the number of trainable parameters."""
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)


@functools.cache
@torch.random.fork_rng(devices=[])
def measure_cell(
    cell: Any, input_size: int, hidden_size: int, lengths: tuple[int, ...]
) -> tuple[int, int]:
    """Return a layer's parameter count, and its multiply-adds over sequences of `lengths`."""
    layer = resolve_class(cell)(input_size, hidden_size).eval()
    with count_flops() as counter:
        for length in lengths:
            sequences = PaddedSequences(torch.zeros(length, 1), torch.tensor([length]))
            layer(torch.zeros(length, 1, input_size), SequenceLayout(sequences))
    return count_parameters(layer), counter.get_total_flops() // 2


@torch.random.fork_rng(devices=[])
def measure_embedding(
    name: str, settings: ExtraSettings, resources: EmbeddingResources, word_count: int
) -> tuple[int, int, int]:
    """Return the parameter count, the multiply-adds for `word_count` words, and the width."""
    embedding = resolve_class(EMBEDDING_REGISTRY[name][1])(settings, resources).eval()
    words = itertools.cycle(resources.vocabulary.words[:word_count].to_pylist())
    features = embedding.features(list(itertools.islice(words, word_count)))
    with count_flops() as counter:
        embedding(features)
    return count_parameters(embedding), counter.get_total_flops() // 2, embedding.width
