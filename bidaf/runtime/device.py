"""Device selection, description and timing."""

import time

import torch

from bidaf.errors import UserError
from bidaf.log import get_logger
from bidaf.runtime import cuda

logger = get_logger(__name__)


def get_default_device() -> torch.device:
    """Return the CUDA device if torch can use it, and otherwise the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if cause := cuda.find_cuda_error(cuda.read_cuda_environment()):
        logger.warning(f"{cause} The CPU is used.")
    return torch.device("cpu" if cause else "cuda")


def resolve_device(name: str | None) -> torch.device:
    """Return the device called `name`, or the default for None. Raise UserError if unusable."""
    if name is None:
        return get_default_device()
    available_names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    normalized_name = {"cuda": "cuda:0", "gpu": "cuda:0"}.get(name.lower(), name.lower())
    if normalized_name not in available_names:
        is_gpu = normalized_name.startswith("cuda:")
        cause = cuda.find_cuda_error(cuda.read_cuda_environment()) if is_gpu else None
        raise UserError(
            f"This machine has no device {name}. Available devices: {', '.join(available_names)}."
            + (f" {cause}" if cause else "")
        )
    device = torch.device(normalized_name)
    if device.type == "cuda":
        cuda.check_gpu(device.index)
    return device


def describe_device(device: torch.device) -> str:
    """Return the GPU's name, or the CPU's name and torch's thread count."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    return f"{name}, {torch.get_num_threads()} thread(s)"


def synchronize_and_get_time(device: torch.device) -> float:
    """Wait for the work queued on `device`, then return `time.perf_counter()`."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
