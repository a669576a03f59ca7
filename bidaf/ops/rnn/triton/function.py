"""A bidirectional LSTM or GRU layer on a GPU: the Triton kernels as an autograd function."""

import functools
from typing import Any

import torch
import triton
from torch import Tensor, nn
from torch.nn import functional as F

from bidaf.log import get_logger
from bidaf.ops.rnn.triton import kernels

logger = get_logger(__name__)

_LSTM_GATE_COUNT, _MIN_BLOCK_HIDDEN = 4, 16
_BLOCK_BATCH, _MAX_WARP_COUNT, _STAGE_COUNT = 4, 8, 3
_SHARED_MEMORY_OVERHEAD_BYTES = 20_000  # In addition to the weights.


@functools.cache
def _can_initialize_driver() -> bool:
    """Return whether Triton starts. It needs a C compiler, which a machine may lack."""
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        logger.warning(
            f"Recurrent layers use cuDNN, which is slower, since Triton cannot start: {error}"
        )
        return False
    return True


def _get_block_hidden(hidden_size: int) -> int:
    return max(triton.next_power_of_2(hidden_size), _MIN_BLOCK_HIDDEN)


def estimate_shared_memory_bytes(gate_count: int, hidden_size: int) -> int:
    """Return an upper bound on the shared memory that either kernel uses."""
    return 2 * gate_count * _get_block_hidden(hidden_size) ** 2 + _SHARED_MEMORY_OVERHEAD_BYTES


def is_supported(rnn: nn.RNNBase) -> bool:
    """Return whether the GPU has bfloat16, the weights fit in shared memory and Triton starts."""
    weight_hh, hidden_size = rnn.all_weights[0][1], rnn.hidden_size
    required_bytes = estimate_shared_memory_bytes(len(weight_hh) // hidden_size, hidden_size)
    properties: Any = torch.cuda.get_device_properties(weight_hh.device)
    return (
        properties.major >= 8
        and required_bytes <= properties.shared_memory_per_block_optin
        and _can_initialize_driver()
    )


def _launch_kernel(kernel: Any, weight_hh: Tensor, lengths: Tensor, *tensors: Tensor) -> None:
    hidden_size, batch_size = weight_hh.shape[2], len(lengths)
    block_hidden = _get_block_hidden(hidden_size)
    sizes = (
        batch_size,
        weight_hh.shape[1] // hidden_size,
        hidden_size,
        block_hidden,
        _BLOCK_BATCH,
        _STAGE_COUNT,
    )
    with torch.cuda.device_of(weight_hh):
        launch = kernel[triton.cdiv(batch_size, _BLOCK_BATCH), 2]
        launch(
            *tensors,
            lengths,
            *sizes,
            num_warps=min(_MAX_WARP_COUNT, block_hidden // 8),
            enable_fp_fusion=True,
        )


class _TritonRNNFunction(torch.autograd.Function):
    """`weight_hh` is [direction, gates * hidden, hidden], and `bias_hh` lacks the last axis."""

    @staticmethod
    def forward(
        ctx: Any, gates_input: Tensor, lengths: Tensor, weight_hh: Tensor, bias_hh: Tensor
    ) -> Tensor:
        weight_hh = weight_hh.to(gates_input.dtype)
        output = gates_input.new_zeros(*gates_input.shape[:3], weight_hh.shape[2])
        activations = torch.empty_like(gates_input), torch.empty_like(output), output
        _launch_kernel(
            kernels.rnn_forward_kernel,
            weight_hh,
            lengths,
            gates_input,
            weight_hh,
            bias_hh,
            *activations,
        )
        ctx.save_for_backward(lengths, weight_hh, *activations)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        lengths, weight_hh, gates, auxiliary, output = ctx.saved_tensors
        d_gates_hidden = torch.zeros_like(gates)
        is_lstm = weight_hh.shape[1] == _LSTM_GATE_COUNT * weight_hh.shape[2]
        d_gates_input = d_gates_hidden if is_lstm else torch.zeros_like(gates)
        tensors = (
            d_output.contiguous(),
            weight_hh,
            gates,
            auxiliary,
            output,
            d_gates_input,
            d_gates_hidden,
        )
        _launch_kernel(kernels.rnn_backward_kernel, weight_hh, lengths, *tensors)
        # Pair each step's gate gradients with the previous hidden state in that direction.
        pairs = (
            (d_gates_hidden[1:, :, 0], output[:-1, :, 0]),
            (d_gates_hidden[:-1, :, 1], output[1:, :, 1]),
        )
        d_weight_hh = [
            d_gates.flatten(0, 1).T @ hidden_states.flatten(0, 1)
            for d_gates, hidden_states in pairs
        ]
        return (
            d_gates_input,
            None,
            torch.stack(d_weight_hh),
            d_gates_hidden.sum((0, 1), dtype=torch.float32),
        )


def run_bidirectional_rnn(
    x: Tensor, lengths: Tensor, forward_rnn: nn.RNNBase, reverse_rnn: nn.RNNBase
) -> Tensor:
    """Return the hidden states, [time, batch, 2 * hidden], with zeros at padding."""
    pairs = zip(forward_rnn.parameters(), reverse_rnn.parameters(), strict=True)
    weight_ih, weight_hh, bias_ih, bias_hh = map(torch.stack, pairs)
    gates_input = F.linear(x.contiguous(), weight_ih.flatten(0, 1), bias_ih.flatten())
    return _TritonRNNFunction.apply(
        gates_input.unflatten(2, (2, -1)), lengths, weight_hh, bias_hh
    ).flatten(2)
