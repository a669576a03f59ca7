"""The forward and backward kernels of a bidirectional LSTM or GRU layer, compiled by Numba.

One call processes one chunk of the batch. Activations are [time, batch, direction, ...] and
weights are [direction, ...], where direction 1 is the reverse one. `t` indexes time, `b` the
batch, `row` the chunk, and `j` the features. A `d_` prefix marks a gradient.

The forward kernel saves two arrays for the backward kernel. `gates` holds the activations in
torch's order: input, forget, candidate and output for an LSTM; reset, update and candidate for a
GRU. `auxiliary` holds the LSTM's cell state, or the GRU's `hidden_candidate`: the hidden-to-hidden
term of its candidate, before the reset gate is applied.
"""

import numpy as np
from numba import njit, prange
from numpy import ndarray

from bidaf.ops.rnn.cpu.caching import enable_disk_cache
from bidaf.ops.rnn.cpu.gemm import (
    accumulate_outer_products,
    allocate_panels,
    gemm,
    pack_rows,
    pack_weights,
    prepare_lhs,
    prepare_rhs,
)
from bidaf.ops.rnn.cpu.simd import (
    SIMD_WIDTH,
    SimdVector,
    broadcast,
    clamp,
    load_masked,
    prefetch,
    store_masked,
)

LSTM_GATE_COUNT = 4
_BUFFERED_TOKEN_COUNT = 512  # Tokens per GEMM that accumulates the weight gradients.


@njit(forceinline=True)
def _sigmoid(x: SimdVector) -> SimdVector:
    """Use exp(x) = (p / q)^8, where p / q is the Padé approximant of exp(x / 8)."""
    x = clamp(x, 18.0)
    square = x * x
    even_terms, odd_terms = square * (1 / 640) + 1, x * (square * (1 / 61440) + 1 / 16)
    p, q = even_terms + odd_terms, even_terms - odd_terms
    for _ in range(3):
        p, q = p * p, q * q
    return p / (p + q)


@njit(forceinline=True)
def _tanh(x: SimdVector) -> SimdVector:
    return _sigmoid(x + x) * 2 - 1


@njit
def _get_chunk_bounds(chunk_index: int, chunk_size: int, lengths: ndarray) -> tuple[int, int, int]:
    """Return the chunk's start and exclusive stop in the batch, and its maximum length."""
    start = chunk_index * chunk_size
    stop = min(start + chunk_size, len(lengths))
    return start, stop, lengths[start:stop].max()


@enable_disk_cache
@njit(nogil=True)
def rnn_forward_kernel(
    chunk_index: int, chunk_size: int, arrays: tuple[ndarray, ...], use_int16: bool | None
) -> None:
    """Write one chunk of `output`, `gates` and `auxiliary`.

    `gates` and `auxiliary` may have a time dimension of 1 if no backward pass follows.
    """
    lengths, x, weight_ih, weight_hh, biases, gates, auxiliary, output = arrays
    start, stop, step_count = _get_chunk_bounds(chunk_index, chunk_size, lengths)
    row_count, (gate_count, hidden_size) = stop - start, gates.shape[3:]
    output[step_count:, start:stop] = 0
    # The input-to-hidden and hidden-to-hidden terms of the gates' pre-activations.
    gates_input, gates_hidden = np.empty((2, row_count, gate_count * hidden_size), np.float32)
    for direction in range(2):
        packed_ih = pack_weights(weight_ih[direction], use_int16)
        packed_hh = pack_weights(weight_hh[direction], use_int16)
        hidden_states = np.zeros((row_count, hidden_size + hidden_size % 2), x.dtype)
        # The LSTM's cell state, or the GRU's hidden state before it is rounded to `x.dtype`.
        float32_states = np.zeros((row_count, hidden_size), np.float32)
        for step in range(step_count):
            t = step_count - 1 - step if direction else step
            next_t = t - 1 if direction else t + 1
            saved_t, next_saved_t = t % len(gates), next_t % len(gates)
            bias_ih, bias_hh = biases[direction, :1], biases[direction, 1:]
            gemm(prepare_lhs(x[t, start:stop], use_int16), packed_ih, bias_ih, gates_input)
            gemm(prepare_lhs(hidden_states, use_int16), packed_hh, bias_hh, gates_hidden)
            for row in range(row_count):
                b = start + row
                for j in range(0, x.shape[2], SIMD_WIDTH):
                    prefetch(x, (next_t, b, j))
                for j in range(0, hidden_size, SIMD_WIDTH):
                    for gate_index in range(gate_count):
                        prefetch(gates, (next_saved_t, b, direction, gate_index, j))
                    prefetch(auxiliary, (next_saved_t, b, direction, j))
                    prefetch(output, (next_t, b, direction, j))
                    if t >= lengths[b]:
                        store_masked(output, (t, b, direction, j), broadcast(0))
                        continue
                    index_0, index_1 = (row, j), (row, hidden_size + j)
                    index_2, index_3 = (row, 2 * hidden_size + j), (row, 3 * hidden_size + j)
                    gate_0 = _sigmoid(
                        load_masked(gates_input, index_0) + load_masked(gates_hidden, index_0)
                    )
                    gate_1 = _sigmoid(
                        load_masked(gates_input, index_1) + load_masked(gates_hidden, index_1)
                    )
                    if gate_count == LSTM_GATE_COUNT:
                        input_gate, forget_gate = gate_0, gate_1
                        candidate = _tanh(
                            load_masked(gates_input, index_2) + load_masked(gates_hidden, index_2)
                        )
                        output_gate = _sigmoid(
                            load_masked(gates_input, index_3) + load_masked(gates_hidden, index_3)
                        )
                        previous_cell_state = load_masked(float32_states, (row, j))
                        cell_state = forget_gate * previous_cell_state + input_gate * candidate
                        hidden_state = output_gate * _tanh(cell_state)
                        store_masked(gates, (saved_t, b, direction, 3, j), output_gate)
                        float32_state = auxiliary_value = cell_state
                    else:
                        reset_gate, update_gate = gate_0, gate_1
                        hidden_candidate = load_masked(gates_hidden, index_2)
                        candidate = _tanh(
                            load_masked(gates_input, index_2) + reset_gate * hidden_candidate
                        )
                        previous_hidden_state = load_masked(float32_states, (row, j))
                        hidden_state = candidate + update_gate * (previous_hidden_state - candidate)
                        float32_state, auxiliary_value = hidden_state, hidden_candidate
                    store_masked(gates, (saved_t, b, direction, 0, j), gate_0)
                    store_masked(gates, (saved_t, b, direction, 1, j), gate_1)
                    store_masked(gates, (saved_t, b, direction, 2, j), candidate)
                    store_masked(auxiliary, (saved_t, b, direction, j), auxiliary_value)
                    store_masked(float32_states, (row, j), float32_state)
                    store_masked(hidden_states, (row, j), hidden_state)
                    store_masked(output, (t, b, direction, j), hidden_state)


@enable_disk_cache
@njit(nogil=True)
def rnn_backward_kernel(
    chunk_index: int, chunk_size: int, arrays: tuple[ndarray, ...], use_int16: bool | None
) -> None:
    """Write one chunk of `d_x`, and accumulate the chunk's weight and bias gradients.

    `d_weight_ih`, `d_weight_hh` and `d_biases` are [chunk, direction, ...], initialized to zero.
    """
    lengths, x, weight_ih, weight_hh, gates, auxiliary, output, d_output = arrays[:8]
    d_x, d_weight_ih, d_weight_hh, d_biases = arrays[8:]
    start, stop, step_count = _get_chunk_bounds(chunk_index, chunk_size, lengths)
    row_count, (gate_count, hidden_size) = stop - start, gates.shape[3:]
    d_x[step_count:, start:stop] = 0
    is_lstm = gate_count == LSTM_GATE_COUNT
    # Gradients of the input-to-hidden and hidden-to-hidden terms. They differ only in a GRU.
    d_gates_input = np.zeros((row_count, LSTM_GATE_COUNT, hidden_size), x.dtype)
    d_gates_hidden = d_gates_input if is_lstm else np.zeros_like(d_gates_input)
    flat_d_gates_input = d_gates_input.reshape(row_count, -1)
    flat_d_gates_hidden = d_gates_hidden.reshape(row_count, -1)
    previous_hidden_states = np.empty((row_count, hidden_size), x.dtype)
    zero_addend = np.empty((1, 0), x.dtype)  # Every lane is out of bounds, so it loads as zero.
    # These buffer the operands of the weight gradients over several time steps.
    buffer_capacity = _BUFFERED_TOKEN_COUNT + row_count + 1
    d_gates_input_buffer = allocate_panels(buffer_capacity, gate_count * hidden_size, x)
    d_gates_hidden_buffer = d_gates_input_buffer if is_lstm else np.empty_like(d_gates_input_buffer)
    x_buffer = allocate_panels(buffer_capacity, x.shape[2], x)
    hidden_state_buffer = allocate_panels(buffer_capacity, hidden_size, x)
    for direction in range(2):
        packed_ih = pack_weights(weight_ih[direction], use_int16)
        packed_hh = pack_weights(weight_hh[direction], use_int16)
        # Gradients from the next time step: through the forget or update gate, and `weight_hh`.
        d_gated_states, d_recurrent = np.zeros((2, row_count, hidden_size), np.float32)
        depth = 0
        for step in range(step_count):
            t = step if direction else step_count - 1 - step
            previous_t = t + 1 if direction else t - 1  # In the order of the forward pass.
            for row in range(row_count):
                b = start + row
                for j in range(0, x.shape[2], SIMD_WIDTH):
                    prefetch(x, (t, b, j))
                for j in range(0, hidden_size, SIMD_WIDTH):
                    for gate_index in range(gate_count):
                        prefetch(gates, (previous_t, b, direction, gate_index, j))
                    prefetch(auxiliary, (2 * previous_t - t, b, direction, j))
                    prefetch(output, (2 * previous_t - t, b, direction, j))
                    prefetch(d_output, (previous_t, b, direction, j))
                    previous_hidden_state = previous_cell_state = zero = broadcast(0)
                    d_gates = zero, zero, zero, zero
                    if 0 <= previous_t < lengths[b]:
                        previous_hidden_state = load_masked(output, (previous_t, b, direction, j))
                        previous_cell_state = load_masked(auxiliary, (previous_t, b, direction, j))
                    if t < lengths[b]:
                        d_step_output = load_masked(d_output, (t, b, direction, j))
                        d_hidden = d_step_output + load_masked(d_recurrent, (row, j))
                        gate_0 = load_masked(gates, (t, b, direction, 0, j))
                        gate_1 = load_masked(gates, (t, b, direction, 1, j))
                        candidate = load_masked(gates, (t, b, direction, 2, j))
                        auxiliary_value = load_masked(auxiliary, (t, b, direction, j))
                        # `d_state` is for the LSTM's cell state, or the GRU's hidden state.
                        if is_lstm:
                            input_gate, forget_gate, cell_state = gate_0, gate_1, auxiliary_value
                            output_gate = load_masked(gates, (t, b, direction, 3, j))
                            cell_tanh = _tanh(cell_state)
                            d_state = load_masked(d_gated_states, (row, j))
                            d_state = d_state + d_hidden * output_gate * (1 - cell_tanh * cell_tanh)
                            d_gates = (
                                d_state * candidate * input_gate * (1 - input_gate),
                                d_state * previous_cell_state * forget_gate * (1 - forget_gate),
                                d_state * input_gate * (1 - candidate * candidate),
                                d_hidden * cell_tanh * output_gate * (1 - output_gate),
                            )
                        else:
                            reset_gate, update_gate = gate_0, gate_1
                            hidden_candidate = auxiliary_value
                            d_state = load_masked(d_gated_states, (row, j)) + d_hidden
                            d_candidate = d_state * (1 - update_gate) * (1 - candidate * candidate)
                            state_difference = previous_hidden_state - candidate
                            d_gates = (
                                d_candidate * hidden_candidate * reset_gate * (1 - reset_gate),
                                d_state * state_difference * update_gate * (1 - update_gate),
                                d_candidate,
                                d_candidate * reset_gate,  # The gradient of `hidden_candidate`.
                            )
                        store_masked(d_gated_states, (row, j), d_state * gate_1)
                    store_masked(previous_hidden_states, (row, j), previous_hidden_state)
                    for gate_index in range(LSTM_GATE_COUNT):
                        bias_index = chunk_index, direction, gate_index, j
                        d_gate = d_gates[gate_index]
                        d_bias = load_masked(d_biases, bias_index) + d_gate
                        store_masked(d_biases, bias_index, d_bias)
                        store_masked(d_gates_input, (row, gate_index, j), d_gate)
                        if not is_lstm:  # Gradient 3 overwrites gradient 2.
                            store_masked(d_gates_hidden, (row, min(gate_index, 2), j), d_gate)
            pack_rows(x_buffer, depth, x[t, start:stop])
            pack_rows(hidden_state_buffer, depth, previous_hidden_states)
            if not is_lstm:
                pack_rows(d_gates_hidden_buffer, depth, flat_d_gates_hidden)
            depth = pack_rows(d_gates_input_buffer, depth, flat_d_gates_input)
            lhs, d_x_rows = prepare_lhs(flat_d_gates_input, use_int16), d_x[t, start:stop]
            gemm(lhs, packed_ih, d_x_rows if direction else zero_addend, d_x_rows)
            lhs = lhs if is_lstm else prepare_lhs(flat_d_gates_hidden, use_int16)
            gemm(lhs, packed_hh, zero_addend, d_recurrent)
            if step == step_count - 1 or depth * 4 // x.itemsize >= _BUFFERED_TOKEN_COUNT:
                gradients = prepare_rhs(d_gates_input_buffer, depth, use_int16)
                activations = prepare_rhs(x_buffer, depth, use_int16)
                d_weight = d_weight_ih[chunk_index, direction]
                accumulate_outer_products(gradients, activations, depth, d_weight)
                if not is_lstm:
                    gradients = prepare_rhs(d_gates_hidden_buffer, depth, use_int16)
                activations = prepare_rhs(hidden_state_buffer, depth, use_int16)
                d_weight = d_weight_hh[chunk_index, direction]
                accumulate_outer_products(gradients, activations, depth, d_weight)
                depth = 0


@enable_disk_cache
@njit(parallel=True)
def rnn_forward_parallel(
    chunk_count: int, chunk_size: int, arrays: tuple[ndarray, ...], use_int16: bool | None
) -> None:
    """Run `rnn_forward_kernel` on all chunks in Numba's thread pool."""
    for chunk_index in prange(chunk_count):
        rnn_forward_kernel(np.int64(chunk_index), chunk_size, arrays, use_int16)


@enable_disk_cache
@njit(parallel=True)
def rnn_backward_parallel(
    chunk_count: int, chunk_size: int, arrays: tuple[ndarray, ...], use_int16: bool | None
) -> None:
    """Run `rnn_backward_kernel` on all chunks in Numba's thread pool."""
    for chunk_index in prange(chunk_count):
        rnn_backward_kernel(np.int64(chunk_index), chunk_size, arrays, use_int16)
