"""Measuring the memory that a trial uses."""

import torch


def reset_peak_memory(device: torch.device) -> None:
    """Forget the peak of an earlier trial in this process."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def read_memory_bytes(device: torch.device) -> int:
    """Return the peak of the tensors on a GPU, or else the resident memory of this process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    import psutil

    return int(psutil.Process().memory_info().rss)
