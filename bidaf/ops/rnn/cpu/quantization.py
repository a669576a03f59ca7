"""Quantization of GEMM operands to pairs of int16, which AVX2 multiplies faster than float32.

Each row of the left-hand operand and each column of the right-hand one is scaled to an L2 norm
just under 2^15, so no dot product can overflow int32. A value is its integer times its scale.
"""

import numpy as np
from numba import njit
from numpy import ndarray

from bidaf.ops.rnn.cpu.simd import (
    SIMD_WIDTH,
    broadcast,
    load_masked,
    pack_16bit_pairs,
    round_to_int16,
    sqrt,
    store_masked,
)

_QUANTIZED_NORM = np.float32(32700)
_MIN_SQUARED_NORM = np.float32(1e-30)  # Gives a zero vector a nonzero scale.


@njit(fastmath={"reassoc", "contract"})
def _compute_norm(vector: ndarray) -> float:
    squared_norm = _MIN_SQUARED_NORM
    for index in range(len(vector)):
        squared_norm += vector[index] * vector[index]
    return np.sqrt(squared_norm)


@njit
def quantize_rows(matrix: ndarray) -> tuple[ndarray, ndarray]:
    """Return `matrix` as int16 pairs along each row, and the scale of each row."""
    row_count, column_count = matrix.shape
    quantized = np.empty((row_count, column_count + column_count % 2), np.int16)
    scales = np.empty(row_count, np.float32)
    for row in range(row_count):
        scales[row] = _compute_norm(matrix[row]) / _QUANTIZED_NORM
        inverse_scale = broadcast(1 / scales[row])
        for column in range(0, column_count, SIMD_WIDTH):
            vector = round_to_int16(load_masked(matrix, (row, column)) * inverse_scale)
            store_masked(quantized, (row, column), vector)
    return quantized.view(np.uint32), scales


@njit
def quantize_columns(panels: ndarray, depth: int) -> tuple[ndarray, ndarray]:
    """Return the first `depth` rows as int16 pairs along each column, and each column's scale."""
    quantized = np.empty((len(panels), -(-depth // 2), SIMD_WIDTH), np.uint32)
    scales = np.empty((len(panels), SIMD_WIDTH), np.float32)
    for panel in range(len(panels)):
        squared_norms = broadcast(_MIN_SQUARED_NORM)
        for row in range(depth):
            vector = load_masked(panels, (panel, row, 0))
            squared_norms = squared_norms + vector * vector
        scale = sqrt(squared_norms) / _QUANTIZED_NORM
        store_masked(scales, (panel, 0), scale)
        inverse_scale = 1 / scale
        for row in range(0, depth, 2):
            next_row = load_masked(panels, (panel, row + 1, 0)) if row + 1 < depth else broadcast(0)
            pairs = pack_16bit_pairs(
                round_to_int16(load_masked(panels, (panel, row, 0)) * inverse_scale),
                round_to_int16(next_row * inverse_scale),
            )
            store_masked(quantized, (panel, row // 2, 0), pairs)
    return quantized, scales
