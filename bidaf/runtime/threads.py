"""Limiting torch's CPU threads."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Set torch's intra-op thread count to `thread_count` within the context."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
