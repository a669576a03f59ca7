"""A SIMD vector of `SIMD_WIDTH` float32 lanes as a Numba type, which LLVM keeps in registers.

An array holds float32, bfloat16 as int16, pairs of bfloat16 as int32, or pairs of int16 as uint32.
An index is a tuple. A vector extends along the last axis, which must be contiguous. Masked loads
return zero in the lanes past the end of that axis, and masked stores skip those lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_HAS_BFLOAT16 = "+avx512bf16" in _CPU_FEATURES
HAS_AVX512 = "+avx512f" in _CPU_FEATURES
SIMD_WIDTH = 32 if HAS_AVX512 else 16  # Two registers, with AVX-512 and with AVX2.
_BFLOAT16_DOT_INTRINSIC = "llvm.x86.avx512bf16.dpbf16ps.512"
_CACHE_LINE_BITS = 512
_ROUNDING_BIAS = 1.5 * 2**23  # Adding it puts a small float's nearest integer in the low bits.

SimdVector = Any  # For annotations: vectors exist only in compiled code.

_INT32 = ir.IntType(32)
_FLOAT_VECTOR, _INT_VECTOR = (
    ir.VectorType(ir.FloatType(), SIMD_WIDTH),
    ir.VectorType(_INT32, SIMD_WIDTH),
)


class _SimdVectorType(types.Type):
    pass


_SIMD_VECTOR = _SimdVectorType("SimdVector")
register_model(_SimdVectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOAT_VECTOR)
)


def _call_intrinsic(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _shuffle_lanes(builder: Any, first: Any, second: Any, lane_indices: Any) -> Any:
    return builder.shuffle_vector(
        first, second, ir.VectorType(_INT32, len(lane_indices))(list(lane_indices))
    )


def _broadcast_scalar(builder: Any, scalar: Any) -> Any:
    single_lane = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
    return _shuffle_lanes(builder, single_lane, single_lane, [0] * SIMD_WIDTH)


def _cast_to_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _SIMD_VECTOR:
        return value
    return _broadcast_scalar(builder, context.cast(builder, value, value_type, types.float32))


def _get_pointer_and_mask(
    context: Any, builder: Any, argument_types: Any, array: Any, index: Any
) -> tuple[Any, Any]:
    """Return the pointer to `array[index]`, and the mask of the lanes that are in bounds."""
    array = context.make_array(argument_types[0])(context, builder, array)
    index = [
        context.cast(builder, coordinate, coordinate_type, types.intp)
        for coordinate, coordinate_type in zip(
            cgutils.unpack_tuple(builder, index), argument_types[1], strict=True
        )
    ]
    remaining_count = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1])
    mask = builder.icmp_signed(
        "<",
        _INT_VECTOR(list(range(SIMD_WIDTH))),
        _broadcast_scalar(builder, builder.trunc(remaining_count, _INT32)),
    )
    return cgutils.get_item_pointer(context, builder, argument_types[0], array, index), mask


def _emit_masked_access(builder: Any, mask: Any, emit_access: Callable[[Any], Any]) -> None:
    """Emit a load or store. Without AVX-512 masking is slow, so only a partial vector uses it."""
    if HAS_AVX512:
        emit_access(mask)
        return
    is_in_bounds = builder.extract_element(mask, _INT32(SIMD_WIDTH - 1))
    with builder.if_else(is_in_bounds, likely=True) as (full_branch, partial_branch):
        with full_branch:
            emit_access(mask.type(1))
        with partial_branch:
            emit_access(mask)


@intrinsic
def broadcast(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _cast_to_vector(context, builder, arguments[0], scalar)

    return _SIMD_VECTOR(scalar), codegen


@intrinsic
def load_masked(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at `array[index]`. bfloat16 is widened to float32."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, mask = _get_pointer_and_mask(context, builder, signature.args, *arguments)
        storage_type = ir.VectorType(context.get_data_type(array.dtype), SIMD_WIDTH)
        name = f"llvm.masked.load.v{SIMD_WIDTH}{storage_type.element.intrinsic_name}.p0"
        result_slot = cgutils.alloca_once(builder, storage_type)

        def emit_load(lane_mask: Any) -> None:
            builder.store(
                _call_intrinsic(
                    builder, name, storage_type, pointer, _INT32(1), lane_mask, storage_type(None)
                ),
                result_slot,
            )

        _emit_masked_access(builder, mask, emit_load)
        vector = builder.load(result_slot)
        if array.dtype == types.int16:
            vector = builder.shl(builder.zext(vector, _INT_VECTOR), _INT_VECTOR(16))
        return builder.bitcast(vector, _FLOAT_VECTOR)

    return _SIMD_VECTOR(array, index), codegen


@intrinsic
def load_unmasked(_: Any, array: Any, index: Any) -> Any:
    """Return a vector of 32-bit elements that must be in bounds. A mask would slow the GEMM."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, _ = _get_pointer_and_mask(context, builder, signature.args, *arguments)
        return builder.load(pointer, typ=_FLOAT_VECTOR, align=4)

    return _SIMD_VECTOR(array, index), codegen


@intrinsic
def store_masked(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` from `array[index]` on, rounded to bfloat16 if `array` is int16."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, mask = _get_pointer_and_mask(context, builder, signature.args, *arguments[:2])
        storage_type, vector = (
            ir.VectorType(context.get_data_type(array.dtype), SIMD_WIDTH),
            arguments[2],
        )
        if array.dtype == types.int16:
            rounded = builder.add(builder.bitcast(vector, _INT_VECTOR), _INT_VECTOR(0x8000))
            vector = builder.trunc(builder.lshr(rounded, _INT_VECTOR(16)), storage_type)
        name = f"llvm.masked.store.v{SIMD_WIDTH}{storage_type.element.intrinsic_name}.p0"
        operands = builder.bitcast(vector, storage_type), pointer, _INT32(1)
        _emit_masked_access(
            builder,
            mask,
            lambda lane_mask: _call_intrinsic(builder, name, ir.VoidType(), *operands, lane_mask),
        )

    return types.none(array, index, vector), codegen


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache lines of the vector at `array[index]`, which may be out of bounds."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, _ = _get_pointer_and_mask(context, builder, signature.args, *arguments)
        for offset in range(0, SIMD_WIDTH, _CACHE_LINE_BITS // array.dtype.bitwidth):
            cache_line = builder.bitcast(builder.gep(pointer, [_INT32(offset)]), cgutils.voidptr_t)
            _call_intrinsic(
                builder,
                "llvm.prefetch.p0",
                ir.VoidType(),
                cache_line,
                _INT32(0),
                _INT32(2),
                _INT32(1),
            )

    return types.none(array, index), codegen


@intrinsic
def round_to_int16(_: Any, vector: Any) -> Any:
    """Return each lane as an int16 in its upper 16 bits, where a load puts a bfloat16.

    `pack_16bit_pairs` and `store_masked` accept the result.
    """

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(
            builder.fadd(arguments[0], _FLOAT_VECTOR(_ROUNDING_BIAS)), _INT_VECTOR
        )
        return builder.bitcast(builder.shl(bits, _INT_VECTOR(16)), _FLOAT_VECTOR)

    return _SIMD_VECTOR(vector), codegen


@intrinsic
def convert_int32_to_float(_: Any, accumulator: Any) -> Any:
    """Return the int32 lanes of an int16 GEMM's `accumulator` as float32."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(builder.bitcast(arguments[0], _INT_VECTOR), _FLOAT_VECTOR)

    return _SIMD_VECTOR(accumulator), codegen


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """Return the square root of each lane."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_intrinsic(builder, f"llvm.sqrt.v{SIMD_WIDTH}f32", _FLOAT_VECTOR, arguments[0])

    return _SIMD_VECTOR(vector), codegen


@intrinsic
def pack_16bit_pairs(_: Any, first: Any, second: Any) -> Any:
    """Return the 16-bit values of `first` and `second` in the low and high half of each lane."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high = (builder.bitcast(value, _INT_VECTOR) for value in arguments)
        return builder.bitcast(builder.or_(builder.lshr(low, _INT_VECTOR(16)), high), _FLOAT_VECTOR)

    return _SIMD_VECTOR(first, second), codegen


def _emit_float_multiply_add(builder: Any, accumulator: Any, left: Any, right: Any) -> Any:
    return _call_intrinsic(
        builder, f"llvm.fmuladd.v{SIMD_WIDTH}f32", _FLOAT_VECTOR, left, right, accumulator
    )


def _emit_bfloat16_multiply_add(builder: Any, accumulator: Any, left: Any, right: Any) -> Any:
    pairs = left, builder.bitcast(right, _INT_VECTOR)
    if not _HAS_BFLOAT16:
        # Widen the low bfloat16 of each pair, then the high one.
        for extract_half, constant in (builder.shl, 16), (builder.and_, -(1 << 16)):
            floats = (
                builder.bitcast(extract_half(vector, _INT_VECTOR(constant)), _FLOAT_VECTOR)
                for vector in pairs
            )
            accumulator = _emit_float_multiply_add(builder, accumulator, *floats)
        return accumulator
    halves = []
    for lane_indices in range(SIMD_WIDTH // 2), range(SIMD_WIDTH // 2, SIMD_WIDTH):
        operands = [
            _shuffle_lanes(builder, vector, vector, lane_indices)
            for vector in (accumulator, *pairs)
        ]
        halves.append(
            _call_intrinsic(builder, _BFLOAT16_DOT_INTRINSIC, operands[0].type, *operands)
        )
    return _shuffle_lanes(builder, halves[0], halves[1], range(SIMD_WIDTH))


def _emit_int16_multiply_add(builder: Any, accumulator: Any, left: Any, right: Any) -> Any:
    """Emit the pattern that LLVM lowers to x86's pmaddwd."""
    int16_type, int32_type = (ir.VectorType(ir.IntType(bits), 2 * SIMD_WIDTH) for bits in (16, 32))
    products = builder.mul(
        *(builder.sext(builder.bitcast(vector, int16_type), int32_type) for vector in (left, right))
    )
    even, odd = (
        _shuffle_lanes(builder, products, products, range(start, 2 * SIMD_WIDTH, 2))
        for start in (0, 1)
    )
    total = builder.add(builder.bitcast(accumulator, _INT_VECTOR), builder.add(even, odd))
    return builder.bitcast(total, _FLOAT_VECTOR)


@intrinsic
def multiply_add(_: Any, accumulator: Any, scalar: Any, vector: Any) -> Any:
    """Return `accumulator + scalar * vector`.

    If `scalar` is a 16-bit pair, so is each lane of `vector`, and `*` is their dot product.
    """
    emit_multiply_add = {
        types.float32: _emit_float_multiply_add,
        types.int32: _emit_bfloat16_multiply_add,
        types.uint32: _emit_int16_multiply_add,
    }[scalar]

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar_vector = _broadcast_scalar(builder, arguments[1])
        return emit_multiply_add(builder, arguments[0], scalar_vector, arguments[2])

    return _SIMD_VECTOR(accumulator, scalar, vector), codegen


@intrinsic
def clamp(_: Any, vector: Any, bound: Any) -> Any:
    """Return `vector` clamped to [-bound, bound]. NaN propagates, so divergence is detected."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, upper_bound = arguments[0], _cast_to_vector(context, builder, arguments[1], bound)
        for comparison, limit in ((">", upper_bound), ("<", builder.fneg(upper_bound))):
            vector = builder.select(builder.fcmp_ordered(comparison, vector, limit), limit, vector)
        return vector

    return _SIMD_VECTOR(vector, bound), codegen


def _overload_operator(operation: Any, instruction: str) -> None:
    """Implement `operation` with an LLVM `instruction`. A scalar operand is broadcast."""

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            operands = [_cast_to_vector(context, builder, *pair) for pair in pairs]
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return _SIMD_VECTOR(left, right), codegen

    overload(operation)(
        lambda a, b: (lambda a, b: apply_instruction(a, b)) if _SIMD_VECTOR in (a, b) else None
    )


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
