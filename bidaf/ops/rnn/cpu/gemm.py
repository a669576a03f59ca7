"""Matrix multiplication (GEMM) inside compiled kernels, where the operands are still in cache.

The right-hand operand is packed into panels: [columns / SIMD_WIDTH, depth, SIMD_WIDTH]. In
bfloat16, each element holds two consecutive rows, because the CPU multiplies pairs.

With `use_int16`, float32 operands are quantized to int16 first. Its value is True or None: these
have different types, so Numba compiles a specialization for each.
"""

import functools
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload
from numpy import ndarray

from bidaf.ops.rnn.cpu.quantization import quantize_columns, quantize_rows
from bidaf.ops.rnn.cpu.simd import (
    HAS_AVX512,
    SIMD_WIDTH,
    SimdVector,
    broadcast,
    convert_int32_to_float,
    load_masked,
    load_unmasked,
    multiply_add,
    pack_16bit_pairs,
    prefetch,
    store_masked,
)

TILE_ROWS = 8 if HAS_AVX512 else 4  # More rows would spill registers on AVX2.
# The values, and the quantization scale of each row or column (None unless quantized).
GemmOperand = tuple[ndarray, Any]
AccumulatorTile = tuple[SimdVector, SimdVector, SimdVector, SimdVector]


def view_as_pairs(array: ndarray) -> ndarray:
    """Return a bfloat16 array as pairs along its last axis, or a float32 array unchanged."""
    return array.view(np.int32) if array.dtype == np.int16 else array


@overload(view_as_pairs, strict=False)
def _overload_view_as_pairs(array: Any) -> Any:
    if array.dtype == types.int16:
        return lambda array: array.view(np.int32)
    return lambda array: array


@njit
def allocate_panels(row_count: int, column_count: int, prototype: ndarray) -> ndarray:
    """Return uninitialized panels for a matrix of this size with the dtype of `prototype`."""
    rows_per_element = 4 // prototype.itemsize
    panel_count, depth = -(-column_count // SIMD_WIDTH), -(-row_count // rows_per_element)
    shape = panel_count, depth, SIMD_WIDTH * rows_per_element
    return view_as_pairs(np.empty(shape, prototype.dtype))


@njit
def pack_rows(panels: ndarray, depth: int, matrix: ndarray) -> int:
    """Append the rows of `matrix` to `panels`, filled to `depth`. Return the new depth."""
    rows_per_element = 4 // matrix.itemsize
    for row in range(0, len(matrix), rows_per_element):
        for panel in range(len(panels)):
            column = panel * SIMD_WIDTH
            vector = load_masked(matrix, (row, column))
            if rows_per_element == 2:
                has_next_row = row + 1 < len(matrix)
                next_row = load_masked(matrix, (row + 1, column)) if has_next_row else broadcast(0)
                vector = pack_16bit_pairs(vector, next_row)
            store_masked(panels, (panel, depth, 0), vector)
        depth += 1
    return depth


def _overload_by_quantization(unquantized: Any, quantized: Any) -> Any:
    """Return a function that compiles to `unquantized` if its last argument is None.

    Otherwise it compiles to `quantized`.
    """

    @functools.wraps(unquantized)
    def select_implementation(*argument_types: Any) -> Any:
        return unquantized if argument_types[-1] == types.none else quantized

    overload(unquantized, strict=False, jit_options={"forceinline": True})(select_implementation)
    return unquantized


# Return the left-hand GemmOperand for a matrix.
prepare_lhs = _overload_by_quantization(
    lambda matrix, use_int16: (view_as_pairs(matrix), None),
    lambda matrix, use_int16: quantize_rows(matrix),
)
# Return the right-hand GemmOperand for panels that are filled to `depth`.
prepare_rhs = _overload_by_quantization(
    lambda panels, depth, use_int16: (panels, None),
    lambda panels, depth, use_int16: quantize_columns(panels, depth),
)
_get_panel_scales = _overload_by_quantization(
    lambda panel, scales: None, lambda panel, scales: scales[panel]
)
_dequantize = _overload_by_quantization(
    lambda accumulator, row, panel, row_scales, column_scales: accumulator,
    lambda accumulator, row, panel, row_scales, column_scales: (
        convert_int32_to_float(accumulator)
        * (load_masked(column_scales, (panel, 0)) * row_scales[row])
    ),
)


@njit
def pack_weights(matrix: ndarray, use_int16: bool | None) -> GemmOperand:
    """Return `matrix` as a right-hand operand."""
    panels = allocate_panels(len(matrix), matrix.shape[1], matrix)
    return prepare_rhs(panels, pack_rows(panels, 0, matrix), use_int16)


@njit(forceinline=True)
def _accumulate_tile(
    tile: AccumulatorTile, lhs: ndarray, rows: Any, k: Any, rhs_vector: SimdVector
) -> AccumulatorTile:
    """Return `tile` plus the outer product of `lhs[rows, k]` and `rhs_vector`."""
    return (
        multiply_add(tile[0], lhs[rows[0], k], rhs_vector),
        multiply_add(tile[1], lhs[rows[1], k], rhs_vector),
        multiply_add(tile[2], lhs[rows[2], k], rhs_vector),
        multiply_add(tile[3], lhs[rows[3], k], rhs_vector),
    )


@njit(forceinline=True)
def _get_tile_rows(row: int, max_row: int) -> Any:
    """Return four consecutive row indices from `row`, clamped to `max_row`."""
    return min(row, max_row), min(row + 1, max_row), min(row + 2, max_row), min(row + 3, max_row)


@njit(forceinline=True)
def _store_accumulator(
    accumulator: SimdVector, row: int, panel: int, scales: Any, addend: ndarray, output: ndarray
) -> None:
    if row < len(output):
        column = panel * SIMD_WIDTH
        addend_vector = load_masked(addend, (min(row, len(addend) - 1), column))
        product = _dequantize(accumulator, row, panel, scales[0], scales[1])
        store_masked(output, (row, column), addend_vector + product)


@njit
def gemm(lhs: GemmOperand, rhs: GemmOperand, addend: ndarray, output: ndarray) -> None:
    """Compute `output = addend + lhs @ rhs`, over the smaller of the operands' depths.

    `addend` is one row, which is broadcast, or is `output` itself. The rows of a tile reuse each
    load from a panel, and their accumulators stay in registers. If TILE_ROWS is 4, the compiler
    eliminates `lower_tile`, which is never stored.
    """
    lhs_values, panels, scales = lhs[0], rhs[0], (lhs[1], rhs[1])
    max_row, depth, zero = len(output) - 1, min(lhs_values.shape[1], panels.shape[1]), broadcast(0)
    for panel in range(len(panels)):
        column = panel * SIMD_WIDTH
        for first_row in range(0, len(output), TILE_ROWS):
            upper_rows = _get_tile_rows(first_row, max_row)
            lower_rows = _get_tile_rows(first_row + 4, max_row)
            for row in range(first_row, first_row + TILE_ROWS):
                prefetch(output, (row, column + SIMD_WIDTH))
            upper_tile = lower_tile = zero, zero, zero, zero
            for k in range(depth):
                rhs_vector = load_unmasked(panels, (panel, k, 0))
                upper_tile = _accumulate_tile(upper_tile, lhs_values, upper_rows, k, rhs_vector)
                lower_tile = _accumulate_tile(lower_tile, lhs_values, lower_rows, k, rhs_vector)
            for offset in range(4):
                row = first_row + offset
                _store_accumulator(upper_tile[offset], row, panel, scales, addend, output)
                if TILE_ROWS > 4:
                    _store_accumulator(lower_tile[offset], row + 4, panel, scales, addend, output)


@njit
def accumulate_outer_products(
    lhs: GemmOperand, rhs: GemmOperand, depth: int, output: ndarray
) -> None:
    """Compute `output += lhs.T @ rhs`, where both operands are panels filled to `depth`."""
    panels, scales = lhs
    for panel in range(len(panels)):
        rows = output[panel * SIMD_WIDTH : (panel + 1) * SIMD_WIDTH]
        gemm((panels[panel, :depth].T, _get_panel_scales(panel, scales)), rhs, rows, rows)
