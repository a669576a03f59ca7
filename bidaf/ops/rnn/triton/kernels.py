"""The time loops of a bidirectional LSTM or GRU layer on a GPU, as one Triton kernel each.

A program processes `BLOCK_BATCH` sequences in one direction, and keeps that direction's weights in
on-chip memory. `BLOCK_HIDDEN` is `HIDDEN_SIZE` rounded up to a power of two. Activations are
[time, batch, direction, ...] and weights are [direction, ...], where direction 1 is the reverse
one. A `d_` prefix marks a gradient. Nothing is written past a sequence's length.

The forward kernel saves two tensors for the backward kernel. `gates` holds the activations in
torch's order: input, forget, candidate and output for an LSTM; reset, update and candidate for a
GRU. `auxiliary` holds the LSTM's cell state, or the hidden-to-hidden term of the GRU's candidate
before the reset gate is applied.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _tanh(x: tensor) -> tensor:
    """Use the hardware's approximation, whose error is an eighth of bfloat16's rounding error."""
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def _sigmoid(x: tensor) -> tensor:
    return _tanh(x * 0.5) * 0.5 + 0.5


@triton.jit
def _load_float32(pointers: tensor, mask: tensor) -> tensor:
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def _load_gate_weights(
    weight_hh: tensor, gate_index: constexpr, HIDDEN_SIZE: constexpr, BLOCK_HIDDEN: constexpr
) -> tensor:
    """Return one gate's hidden-to-hidden weights, [output unit, input unit]."""
    output_units, input_units = (
        tl.arange(0, BLOCK_HIDDEN)[:, None],
        tl.arange(0, BLOCK_HIDDEN)[None, :],
    )
    in_bounds = (output_units < HIDDEN_SIZE) & (input_units < HIDDEN_SIZE)
    return tl.load(
        weight_hh + (gate_index * HIDDEN_SIZE + output_units) * HIDDEN_SIZE + input_units,
        in_bounds,
        0.0,
    )


@triton.jit(do_not_specialize=["batch_size"], do_not_specialize_on_alignment=["lengths"])
def rnn_forward_kernel(
    gates_input: tensor,
    weight_hh: tensor,
    bias_hh: tensor,
    gates: tensor,
    auxiliary: tensor,
    output: tensor,
    lengths: tensor,
    batch_size: tensor,
    GATE_COUNT: constexpr,
    HIDDEN_SIZE: constexpr,
    BLOCK_HIDDEN: constexpr,
    BLOCK_BATCH: constexpr,
    STAGE_COUNT: constexpr,
) -> None:
    """Write `output`, `gates` and `auxiliary`. `gates_input` is the input-to-hidden term."""
    direction, units = tl.program_id(1), tl.arange(0, BLOCK_HIDDEN)[None, :]
    rows, unit_mask = (
        tl.program_id(0) * BLOCK_BATCH + tl.arange(0, BLOCK_BATCH)[:, None],
        units < HIDDEN_SIZE,
    )
    length = tl.load(lengths + rows, rows < batch_size, 0).to(tl.int32)
    weight_hh += direction * GATE_COUNT * HIDDEN_SIZE * HIDDEN_SIZE
    bias_hh += direction * GATE_COUNT * HIDDEN_SIZE + units
    weight_0, bias_0 = (
        tl.trans(_load_gate_weights(weight_hh, 0, HIDDEN_SIZE, BLOCK_HIDDEN)),
        _load_float32(bias_hh, unit_mask),
    )
    weight_1, bias_1 = (
        tl.trans(_load_gate_weights(weight_hh, 1, HIDDEN_SIZE, BLOCK_HIDDEN)),
        _load_float32(bias_hh + HIDDEN_SIZE, unit_mask),
    )
    weight_2, bias_2 = (
        tl.trans(_load_gate_weights(weight_hh, 2, HIDDEN_SIZE, BLOCK_HIDDEN)),
        _load_float32(bias_hh + 2 * HIDDEN_SIZE, unit_mask),
    )
    if GATE_COUNT == 4:
        weight_3, bias_3 = (
            tl.trans(_load_gate_weights(weight_hh, 3, HIDDEN_SIZE, BLOCK_HIDDEN)),
            _load_float32(bias_hh + 3 * HIDDEN_SIZE, unit_mask),
        )
    hidden_state = tl.zeros((BLOCK_BATCH, BLOCK_HIDDEN), output.dtype.element_ty)
    # The LSTM's cell state, or the GRU's hidden state before it is rounded to the output dtype.
    float32_state = tl.zeros((BLOCK_BATCH, BLOCK_HIDDEN), tl.float32)
    step_count = tl.max(length)
    for step in tl.range(step_count, num_stages=STAGE_COUNT):
        t = step + direction * (step_count - 1 - 2 * step)
        mask, step_offset = (
            unit_mask & (t < length),
            (t * batch_size * 2 + direction).to(tl.int64) * HIDDEN_SIZE,
        )
        offsets = step_offset + (rows * 2 * HIDDEN_SIZE + units)
        gate_offsets = step_offset * GATE_COUNT + (rows * 2 * GATE_COUNT * HIDDEN_SIZE + units)
        input_pointers, gate_pointers = gates_input + gate_offsets, gates + gate_offsets
        input_or_reset_gate = _sigmoid(
            _load_float32(input_pointers, mask) + bias_0 + tl.dot(hidden_state, weight_0)
        )
        forget_or_update_gate = _sigmoid(
            _load_float32(input_pointers + HIDDEN_SIZE, mask)
            + bias_1
            + tl.dot(hidden_state, weight_1)
        )
        auxiliary_value = tl.dot(hidden_state, weight_2) + bias_2
        if GATE_COUNT == 4:  # LSTM: the input and forget gates.
            candidate = _tanh(
                _load_float32(input_pointers + 2 * HIDDEN_SIZE, mask) + auxiliary_value
            )
            output_gate = _sigmoid(
                _load_float32(input_pointers + 3 * HIDDEN_SIZE, mask)
                + bias_3
                + tl.dot(hidden_state, weight_3)
            )
            float32_state = tl.where(
                mask, forget_or_update_gate * float32_state + input_or_reset_gate * candidate, 0.0
            )
            auxiliary_value, hidden_state = (
                float32_state,
                (output_gate * _tanh(float32_state)).to(hidden_state.dtype),
            )
            tl.store(gate_pointers + 3 * HIDDEN_SIZE, output_gate, mask)
        else:  # GRU: the reset and update gates.
            candidate = _tanh(
                _load_float32(input_pointers + 2 * HIDDEN_SIZE, mask)
                + input_or_reset_gate * auxiliary_value
            )
            float32_state = tl.where(
                mask, candidate + forget_or_update_gate * (float32_state - candidate), 0.0
            )
            hidden_state = float32_state.to(hidden_state.dtype)
        tl.store(gate_pointers, input_or_reset_gate, mask)
        tl.store(gate_pointers + HIDDEN_SIZE, forget_or_update_gate, mask)
        tl.store(gate_pointers + 2 * HIDDEN_SIZE, candidate, mask)
        tl.store(auxiliary + offsets, auxiliary_value, mask)
        tl.store(output + offsets, hidden_state, mask)


@triton.jit(do_not_specialize=["batch_size"], do_not_specialize_on_alignment=["lengths"])
def rnn_backward_kernel(
    d_output: tensor,
    weight_hh: tensor,
    gates: tensor,
    auxiliary: tensor,
    output: tensor,
    d_gates_input: tensor,
    d_gates_hidden: tensor,
    lengths: tensor,
    batch_size: tensor,
    GATE_COUNT: constexpr,
    HIDDEN_SIZE: constexpr,
    BLOCK_HIDDEN: constexpr,
    BLOCK_BATCH: constexpr,
    STAGE_COUNT: constexpr,
) -> None:
    """Write the gradients of the gates' input-to-hidden and hidden-to-hidden terms.

    They differ only in a GRU. For an LSTM, `d_gates_input` must be `d_gates_hidden`.
    """
    direction, units = tl.program_id(1), tl.arange(0, BLOCK_HIDDEN)[None, :]
    rows, unit_mask = (
        tl.program_id(0) * BLOCK_BATCH + tl.arange(0, BLOCK_BATCH)[:, None],
        units < HIDDEN_SIZE,
    )
    length = tl.load(lengths + rows, rows < batch_size, 0).to(tl.int32)
    weight_hh += direction * GATE_COUNT * HIDDEN_SIZE * HIDDEN_SIZE
    weight_0, weight_1 = (
        _load_gate_weights(weight_hh, 0, HIDDEN_SIZE, BLOCK_HIDDEN),
        _load_gate_weights(weight_hh, 1, HIDDEN_SIZE, BLOCK_HIDDEN),
    )
    weight_2 = _load_gate_weights(weight_hh, 2, HIDDEN_SIZE, BLOCK_HIDDEN)
    if GATE_COUNT == 4:
        weight_3 = _load_gate_weights(weight_hh, 3, HIDDEN_SIZE, BLOCK_HIDDEN)
    d_hidden_state = tl.zeros((BLOCK_BATCH, BLOCK_HIDDEN), tl.float32)
    d_cell_state = tl.zeros((BLOCK_BATCH, BLOCK_HIDDEN), tl.float32)
    step_count, previous_t_delta = tl.max(length), 2 * direction - 1
    for step in tl.range(step_count, num_stages=STAGE_COUNT):
        t = step + (1 - direction) * (step_count - 1 - 2 * step)
        mask, step_offset = (
            unit_mask & (t < length),
            (t * batch_size * 2 + direction).to(tl.int64) * HIDDEN_SIZE,
        )
        offsets = step_offset + (rows * 2 * HIDDEN_SIZE + units)
        gate_offsets = step_offset * GATE_COUNT + (rows * 2 * GATE_COUNT * HIDDEN_SIZE + units)
        previous_offsets = offsets + previous_t_delta * batch_size * 2 * HIDDEN_SIZE
        has_previous = mask & (t != direction * (length - 1))
        input_or_reset_gate, forget_or_update_gate = (
            _load_float32(gates + gate_offsets, mask),
            _load_float32(gates + gate_offsets + HIDDEN_SIZE, mask),
        )
        candidate, auxiliary_value = (
            _load_float32(gates + gate_offsets + 2 * HIDDEN_SIZE, mask),
            _load_float32(auxiliary + offsets, mask),
        )
        d_hidden_state += _load_float32(d_output + offsets, mask)
        if GATE_COUNT == 4:
            output_gate, cell_tanh = (
                _load_float32(gates + gate_offsets + 3 * HIDDEN_SIZE, mask),
                _tanh(auxiliary_value),
            )
            d_cell_state += d_hidden_state * output_gate * (1 - cell_tanh * cell_tanh)
            d_gate_0 = d_cell_state * candidate * input_or_reset_gate * (1 - input_or_reset_gate)
            d_gate_1 = (
                d_cell_state
                * _load_float32(auxiliary + previous_offsets, has_previous)
                * forget_or_update_gate
                * (1 - forget_or_update_gate)
            )
            d_gate_2 = d_cell_state * input_or_reset_gate * (1 - candidate * candidate)
            d_gate_3 = (d_hidden_state * cell_tanh * output_gate * (1 - output_gate)).to(
                weight_3.dtype
            )
            d_cell_state *= forget_or_update_gate
            tl.store(d_gates_hidden + gate_offsets + 3 * HIDDEN_SIZE, d_gate_3, mask)
            d_hidden_state = tl.dot(d_gate_3, weight_3)
        else:
            d_candidate = d_hidden_state * (1 - forget_or_update_gate) * (1 - candidate * candidate)
            d_gate_0 = (
                d_candidate * auxiliary_value * input_or_reset_gate * (1 - input_or_reset_gate)
            )
            d_gate_1 = (
                d_hidden_state
                * (_load_float32(output + previous_offsets, has_previous) - candidate)
                * forget_or_update_gate
                * (1 - forget_or_update_gate)
            )
            d_gate_2 = d_candidate * input_or_reset_gate
            tl.store(d_gates_input + gate_offsets, d_gate_0, mask)
            tl.store(d_gates_input + gate_offsets + HIDDEN_SIZE, d_gate_1, mask)
            tl.store(d_gates_input + gate_offsets + 2 * HIDDEN_SIZE, d_candidate, mask)
            d_hidden_state *= forget_or_update_gate
        tl.store(d_gates_hidden + gate_offsets, d_gate_0, mask)
        tl.store(d_gates_hidden + gate_offsets + HIDDEN_SIZE, d_gate_1, mask)
        tl.store(d_gates_hidden + gate_offsets + 2 * HIDDEN_SIZE, d_gate_2, mask)
        d_hidden_state = tl.dot(d_gate_0.to(weight_0.dtype), weight_0, d_hidden_state)
        d_hidden_state = tl.dot(d_gate_1.to(weight_1.dtype), weight_1, d_hidden_state)
        d_hidden_state = tl.dot(d_gate_2.to(weight_2.dtype), weight_2, d_hidden_state)
