"""A bidirectional LSTM or GRU layer on the CPU: the Numba kernels as an autograd function."""

import functools
import math
import threading
from typing import Any

import numba
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bidaf.ops.rnn.cpu import kernels
from bidaf.ops.rnn.cpu.gemm import TILE_ROWS
from bidaf.runtime.precision import int16_gemm_enabled

_MAX_CHUNK_SIZE = 64  # In sequences, so that a chunk's buffers stay in the core's cache.
# Without OpenMP, Numba's thread pool aborts the process on a concurrent call.
_thread_pool_lock = threading.Lock()


def _partition_batch(batch_size: int) -> tuple[int, int]:
    """Return the number of chunks to split the batch into, and the number of sequences in each."""
    thread_count = torch.get_num_threads()
    target_chunk_count = thread_count * math.ceil(batch_size / thread_count / _MAX_CHUNK_SIZE)
    chunk_size = math.ceil(batch_size / target_chunk_count / TILE_ROWS) * TILE_ROWS
    return math.ceil(batch_size / chunk_size), chunk_size


def _launch_kernel(
    serial_kernel: Any, parallel_kernel: Any, use_int16: bool, lengths: Tensor, *tensors: Tensor
) -> None:
    """Run a kernel on every chunk of the batch, with as many threads as torch uses."""
    arrays = tuple(
        (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()
        for tensor in (lengths, *tensors)
    )
    thread_count = torch.get_num_threads()
    chunk_count, chunk_size = _partition_batch(len(lengths))
    if thread_count == 1:
        for chunk_index in range(chunk_count):
            serial_kernel(chunk_index, chunk_size, arrays, use_int16 or None)
        return
    with _thread_pool_lock:
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        parallel_kernel(chunk_count, chunk_size, arrays, use_int16 or None)
    # Numba shares torch's OpenMP runtime, and resets its thread count on first use.
    if torch.get_num_threads() != thread_count:
        torch.set_num_threads(thread_count)


class _CpuRNNFunction(torch.autograd.Function):
    """Both directions of one layer.

    `weight_ih` is [direction, gates * hidden, input], `weight_hh` is [direction, gates * hidden,
    hidden], and `biases` is [direction, 2, gates * hidden]: `bias_ih`, then `bias_hh`.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, lengths: Tensor, weight_ih: Tensor, weight_hh: Tensor, biases: Tensor
    ) -> Tensor:
        (step_count, batch_size, input_size), hidden_size = x.shape, weight_hh.shape[2]
        gate_count = weight_hh.shape[1] // hidden_size
        saved_step_count = step_count if any(ctx.needs_input_grad) else 1
        gates = x.new_empty(saved_step_count, batch_size, 2, gate_count, hidden_size)
        auxiliary = x.new_empty(saved_step_count, batch_size, 2, hidden_size)
        output = x.new_empty(step_count, batch_size, 2, hidden_size)
        padded_x = F.pad(x, (0, 1)) if input_size % 2 else x  # A 16-bit GEMM reads pairs.
        weights = weight_ih.to(x.dtype), weight_hh.to(x.dtype)
        transposed_weights = (weight.mT.contiguous() for weight in weights)
        tensors = padded_x, *transposed_weights, biases, gates, auxiliary, output
        ctx.use_int16 = int16_gemm_enabled.get()
        _launch_kernel(
            kernels.rnn_forward_kernel,
            kernels.rnn_forward_parallel,
            ctx.use_int16,
            lengths,
            *tensors,
        )
        ctx.save_for_backward(lengths, x, *weights, gates, auxiliary, output)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        lengths, x, weight_ih, weight_hh, gates, *_ = ctx.saved_tensors
        chunk_count, _ = _partition_batch(len(lengths))
        gate_count, hidden_size = gates.shape[3:]
        shapes = weight_ih.shape, weight_hh.shape, (2, kernels.LSTM_GATE_COUNT, hidden_size)
        d_x = torch.empty_like(x)
        chunk_gradients = [torch.zeros(chunk_count, *shape) for shape in shapes]
        tensors = *ctx.saved_tensors, d_output.contiguous(), d_x, *chunk_gradients
        _launch_kernel(
            kernels.rnn_backward_kernel, kernels.rnn_backward_parallel, ctx.use_int16, *tensors
        )
        d_weight_ih, d_weight_hh, d_gate_sums = (
            functools.reduce(torch.add, gradients) for gradients in chunk_gradients
        )
        # In a GRU, index 3 is the gradient of the candidate's hidden-to-hidden term.
        is_lstm = gate_count == kernels.LSTM_GATE_COUNT
        d_bias_hh = d_gate_sums if is_lstm else d_gate_sums[:, [0, 1, 3]]
        d_biases = torch.stack([d_gate_sums[:, :gate_count], d_bias_hh], 1).flatten(2)
        return d_x, None, d_weight_ih, d_weight_hh, d_biases


def run_bidirectional_rnn(
    x: Tensor, lengths: Tensor, forward_rnn: nn.RNNBase, reverse_rnn: nn.RNNBase
) -> Tensor:
    """Return the hidden states, [time, batch, 2 * hidden], with zeros at padding."""
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
    parameter_pairs = zip(forward_rnn.parameters(), reverse_rnn.parameters(), strict=True)
    weight_ih, weight_hh, *biases = map(torch.stack, parameter_pairs)
    x = x.to(dtype).contiguous()
    output = _CpuRNNFunction.apply(x, lengths, weight_ih, weight_hh, torch.stack(biases, 1))
    return output.flatten(2)
