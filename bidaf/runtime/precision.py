"""Selection and activation of the training precision: float32, bfloat16 or int16."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

# Read by the CPU RNN backend.
int16_gemm_enabled = ContextVar("int16_gemm_enabled", default=False)


def select_precision(device: torch.device) -> str:
    """Return the fastest native precision of `device`. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    capabilities = torch.cpu.get_capabilities()
    if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"):
        return "bfloat16"
    return "int16" if capabilities.get("avx2") else "float32"


def select_matmul_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest dtype for torch's matmul on `device`."""
    return torch.bfloat16 if select_precision(device) == "bfloat16" else torch.float32


@contextlib.contextmanager
def autocast_context(precision: str, device: torch.device) -> Iterator[None]:
    """Compute in `precision` within the context. `int16` affects only the CPU RNN backend."""
    token = int16_gemm_enabled.set(precision == "int16")
    try:
        with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16"):
            yield
    finally:
        int16_gemm_enabled.reset(token)
