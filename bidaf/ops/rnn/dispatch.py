"""Selection of the backend that runs a bidirectional RNN layer.

The compiled backends are imported on first use, because importing Numba or Triton is slow.
"""

import os
from enum import StrEnum
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from bidaf.errors import UserError
from bidaf.ops.rnn import reference
from bidaf.ops.rnn.layout import SequenceLayout
from bidaf.settings import BACKEND_ENV_VAR

_HAS_NUMBA = find_spec("numba") is not None  # A stock CUDA image trains without it.
_HAS_TRITON = find_spec("triton") is not None and torch.version.cuda is not None
_HAS_AMX = torch.cpu.get_capabilities().get("amx_bf16", False)
# Inference on a smaller batch takes less time with torch's RNNs than importing Numba does.
_MIN_CPU_INFERENCE_BATCH_SIZE = 16


class Backend(StrEnum):
    """An implementation of the layer. The values are those of `BIDAF_RNN_BACKEND`."""

    REFERENCE = "reference"
    CPU = "cpu"
    TRITON = "triton"


def select_backend(x: Tensor, cell_type: type[nn.RNNBase], rnn: nn.RNNBase) -> Backend:
    """Return the backend for input `x`, [time, batch, features], and `rnn`, built by `cell_type`.

    The result depends on the arguments, the autocast and gradient modes, the hardware and the
    installed packages, and never on earlier calls. `BIDAF_RNN_BACKEND` overrides it. Raise
    UserError if that names an unknown backend, or one that cannot run this input.
    """
    if (override := _read_override()) is not None:
        if reason := _get_unsupported_reason(override, x, cell_type, rnn):
            raise UserError(
                f"{BACKEND_ENV_VAR}={override} cannot run this RNN layer: {reason}. "
                f"Unset {BACKEND_ENV_VAR}, or set it to {Backend.REFERENCE}."
            )
        return override
    if x.is_cpu:
        if _HAS_AMX and cell_type is nn.LSTM and torch.is_autocast_enabled("cpu"):
            return Backend.REFERENCE  # oneDNN's LSTM uses Intel AMX, and the CPU backend does not.
        if not torch.is_grad_enabled() and x.shape[1] < _MIN_CPU_INFERENCE_BATCH_SIZE:
            return Backend.REFERENCE
    backend = Backend.CPU if x.is_cpu else Backend.TRITON
    return Backend.REFERENCE if _get_unsupported_reason(backend, x, cell_type, rnn) else backend


def run_bidirectional_rnn(
    backend: Backend,
    x: Tensor,
    layout: SequenceLayout,
    forward_rnn: nn.RNNBase,
    reverse_rnn: nn.RNNBase,
) -> Tensor:
    """Return the hidden states, [time, batch, 2 * hidden]. Values at padding are unspecified."""
    if backend is Backend.CPU:
        from bidaf.ops.rnn.cpu import function as cpu_function

        return cpu_function.run_bidirectional_rnn(x, layout.lengths, forward_rnn, reverse_rnn)
    if backend is Backend.TRITON:
        from bidaf.ops.rnn.triton import function as triton_function

        return triton_function.run_bidirectional_rnn(x, layout.lengths, forward_rnn, reverse_rnn)
    return reference.run_bidirectional_rnn(x, layout, forward_rnn, reverse_rnn)


def _read_override() -> Backend | None:
    """Return the backend that `BIDAF_RNN_BACKEND` names, or None if it is unset or empty."""
    name = os.environ.get(BACKEND_ENV_VAR, "").strip()
    try:
        return Backend(name.lower()) if name else None
    except ValueError:
        raise UserError(
            f"{BACKEND_ENV_VAR} must be one of {', '.join(Backend)}; got {name!r}."
        ) from None


def _get_unsupported_reason(
    backend: Backend, x: Tensor, cell_type: type[nn.RNNBase], rnn: nn.RNNBase
) -> str | None:
    """Return why `backend` cannot run `rnn` on `x`, or None if it can."""
    if backend is Backend.REFERENCE:
        return None
    if cell_type not in (nn.LSTM, nn.GRU):
        cell_name = getattr(cell_type, "__name__", cell_type)
        return f"it implements only torch.nn.LSTM and torch.nn.GRU, and the cell is {cell_name}"
    if backend is Backend.CPU:
        if not x.is_cpu:
            return f"it requires a CPU tensor, and the input is on {x.device}"
        return None if _HAS_NUMBA else "Numba is not installed"
    if not x.is_cuda:
        return f"it requires a CUDA tensor, and the input is on {x.device}"
    if not _HAS_TRITON:
        return "Triton is not installed, or torch was built without CUDA"
    if not torch.is_autocast_enabled("cuda"):
        return "it requires bfloat16 autocast, which evaluation and float32 training do not use"
    from bidaf.ops.rnn.triton.function import is_supported

    if not is_supported(rnn):
        return (
            "it requires compute capability 8.0 or later, a C compiler, and enough shared memory "
            f"for the weights of hidden size {rnn.hidden_size}"
        )
    return None
