"""SIMD vectors of eight float32 values, for use in numba kernels.

A state activates a short run of consecutive tiles per feature, which fits in one SIMD register.
numba does not vectorize loops that short, so this module exposes LLVM's portable vector type.
The Python bodies define each operation, and run when compilation is disabled.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

SIMD_WIDTH = 8
type Float32s = NDArray[np.float32]


def load_vector(array: Float32s, start: int) -> Float32s:
    """Return the vector at flat index `start` of a contiguous array. Bounds are not checked."""
    return array.reshape(-1)[start : start + SIMD_WIDTH].copy()


def store_vector(array: Float32s, start: int, vector: Float32s) -> None:
    array.reshape(-1)[start : start + SIMD_WIDTH] = vector


def broadcast_scalar(value: float) -> Float32s:
    return np.full(SIMD_WIDTH, value, np.float32)


def sum_lanes(vector: Float32s) -> float:
    return float(vector.sum())


def soft_threshold(vector: Float32s, limit: Float32s) -> Float32s:
    return vector - np.minimum(np.maximum(vector, 0 - limit), limit)


def mask_lanes(mask: Float32s, vector: Float32s) -> Float32s:
    return np.where(mask != 0, vector, np.float32(0))


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("SimdVector")
_IR_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_ALIGNMENT = 4
register_model(_VectorType)(lambda manager, cls: models.PrimitiveModel(manager, cls, _IR_VECTOR))


def _register_lowering(function: Any, return_type: Any, *classes: Any) -> Callable[[Any], Any]:
    """Register the code generator of `function` for arguments of the numba type `classes`."""

    def infer_type(*argument_types: Any) -> Any:
        return return_type if all(map(isinstance, argument_types, classes, strict=True)) else None

    # numba inspects the typer's signature, so each arity needs its own function.
    typers = [
        lambda a: infer_type(a),
        lambda a, b: infer_type(a, b),
        lambda a, b, c: infer_type(a, b, c),
    ]
    type_callable(function)(lambda _context: typers[len(classes) - 1])
    return lower_builtin(function, *classes)  # type: ignore[no-any-return]


def _emit_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    start = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [start]), _IR_VECTOR.as_pointer())


def _emit_shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), SIMD_WIDTH), order)
    return builder.shuffle_vector(vector, vector, indices)


@_register_lowering(load_vector, _VECTOR, types.Array, types.Integer)
def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_emit_pointer(context, builder, signature, arguments), align=_ALIGNMENT)


@_register_lowering(store_vector, types.none, types.Array, types.Integer, _VectorType)
def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _emit_pointer(context, builder, signature, arguments)
    builder.store(arguments[-1], pointer, align=_ALIGNMENT)
    return context.get_dummy_value()


@_register_lowering(broadcast_scalar, _VECTOR, types.Float)
def _emit_broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[0], signature.args[0], types.float32)
    vector = builder.insert_element(_IR_VECTOR(None), value, ir.IntType(32)(0))
    return _emit_shuffle(builder, vector, [0] * SIMD_WIDTH)


@_register_lowering(sum_lanes, types.float64, _VectorType)
def _emit_sum(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    (vector,) = arguments
    for stride in (4, 2, 1):
        order = [lane ^ stride for lane in range(SIMD_WIDTH)]
        vector = builder.fadd(vector, _emit_shuffle(builder, vector, order))
    return builder.fpext(builder.extract_element(vector, ir.IntType(32)(0)), ir.DoubleType())


@_register_lowering(soft_threshold, _VECTOR, _VectorType, _VectorType)
def _emit_soft_threshold(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    vector, high = arguments
    low = builder.fsub(_IR_VECTOR(None), high, flags=["contract"])
    clamped = builder.select(builder.fcmp_ordered(">", vector, low), vector, low)
    clamped = builder.select(builder.fcmp_ordered("<", clamped, high), clamped, high)
    return builder.fsub(vector, clamped, flags=["contract"])


@_register_lowering(mask_lanes, _VECTOR, _VectorType, _VectorType)
def _emit_mask(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    (mask, vector), zero = arguments, _IR_VECTOR(None)
    return builder.select(builder.fcmp_unordered("!=", mask, zero), vector, zero)


def _register_operator(operation: Any, instruction: str) -> None:
    @_register_lowering(operation, _VECTOR, _VectorType, _VectorType)
    def emit_instruction(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])  # Allows FMA.


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
