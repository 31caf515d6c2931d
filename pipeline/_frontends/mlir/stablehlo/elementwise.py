"""Elementwise ops on tensors. Those on sizes fold, so that shapes stay formulas."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common import size_arithmetic
from pipeline._frontends.mlir.dialects.broadcasts import assert_equal_sizes
from pipeline._frontends.mlir.stablehlo import scalars
from pipeline._frontends.mlir.stablehlo.node import Lowering, Node, enum, name_of
from pipeline._frontends.mlir.stablehlo.regions import Region
from pipeline._tensor_ops.complex_numbers import (
    Complex,
    Value,
    complex_elementwise,
    parts_of,
    real_elementwise,
)
from pipeline._tensor_ops.loops import elementwise, generic
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.scalar_functions import bitcast
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes, constant, full
from pipeline_ir import sizes
from pipeline_ir.build import DYNAMIC
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.sizes.sets import comparison_flag

_ON_SIZES: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "add": lambda a, b: a + b,
    "clamp": lambda low, x, high: sizes.minimum(sizes.maximum(x, low), high),
    "convert": lambda x: x,
    "divide": size_arithmetic.quotient,
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "multiply": lambda a, b: a * b,
    "negate": lambda x: -x,
    "remainder": lambda a, b: a - size_arithmetic.quotient(a, b) * b,
    "select": size_arithmetic.where,
    "sign": lambda x: sizes.minimum(sizes.maximum(x, -1), 1),
    "subtract": lambda a, b: a - b,
}
_ON_FLAGS: dict[str, Callable[..., Any]] = {
    "and": sizes.minimum,
    "convert": partial(comparison_flag, "ne", 0),
    "not": lambda x: 1 - x,
    "or": sizes.maximum,
    "select": size_arithmetic.where,
}


def problem(op: ir.Operation) -> str | None:
    is_elementwise = LOWERINGS.get(name_of(op)) is _elementwise
    return (
        "is not supported on complex numbers" if is_elementwise and not scalars.element_function(op) else None
    )


def _elementwise(node: Node) -> Value | Sequence[Value]:
    operands, function = _aligned(node), scalars.element_function(node.op)
    assert function is not None
    shape = broadcast_shapes(*(x.shape for x in operands))
    if (result := _without_a_loop(node, operands)) is not None:
        return result
    if DYNAMIC not in shape:
        operands = list(map(_narrowed_splat, operands))
    elif node.name.startswith("chlo.broadcast_"):
        assert_equal_sizes([part.value for part in parts_of(operands)])
    build = complex_elementwise if len(node.dtypes) == 2 else real_elementwise
    return build(function, *operands, dtype=node.dtype, shape=shape)


def _without_a_loop(node: Node, operands: Sequence[Value]) -> Value | None:
    name, (x, *_) = scalars.plain_name(node.op), operands
    if isinstance(x, Complex):
        return getattr(x, name) if name in ("real", "imag") else None
    if len(node.dtypes) == 2:
        return Complex(*parts_of(operands)) if name == "complex" and x.shape == operands[1].shape else None
    if name == "convert" and x.dtype == node.dtype:
        return x
    if name == "convert" and x.is_splat and x.array is not None and np.can_cast(x.dtype, node.dtype):
        return full(x.shape, x.array.flat[0], node.dtype)
    # JAX's softmax has this, which would keep the back end from recognising attention.
    if name == "maximum" and x.is_splat and x.shape == operands[1].shape and _is_lowest(x):
        return operands[1]
    if name == "compare":
        function: Any = partial(comparison_flag, str(enum(node.op, "comparison_direction")).lower())
    else:
        function = (_ON_FLAGS if node.dtype == np.bool_ else _ON_SIZES).get(name)
    return size_arithmetic.folded(function, parts_of(operands), node.dtype) if function else None


def _is_lowest(splat: Tensor) -> bool:
    return splat.known is not None and is_floating(splat.dtype) and splat.known.flat[0] == -np.inf


def _narrowed_splat(x: Any) -> Any:
    """Its one number, which becomes a constant in the body."""
    if isinstance(x, Complex):
        return x.map(_narrowed_splat)
    return constant(np.asarray(x.known.flat[0], x.known.dtype), x.dtype) if x.is_splat else x


def _aligned(node: Node) -> list[Value]:
    """CHLO may say which axes the operand of lower rank has. Otherwise they are the last, as in numpy."""
    rank, axes = max(x.rank for x in node.operands), node.integers("broadcast_dimensions")

    def aligned(x: Tensor) -> Tensor:
        if x.rank == rank or not axes or axes == list(range(rank - x.rank, rank)):
            return x
        return reshape(x, [x.shape[axes.index(axis)] if axis in axes else 1 for axis in range(rank)])

    return [x.map(aligned) if isinstance(x, Complex) else aligned(x) for x in node.operands]


def _bitcast(node: Node) -> Value | Sequence[Value]:
    """Between two widths, a last axis has the narrow pieces of a wide element, the lowest first."""
    if scalars.element_function(node.op):
        return _elementwise(node)
    x, (source, target) = node[0], map(bits_of, (node[0].dtype, node.dtype))
    wide, narrow = (dtype_of(f"ui{bits}") for bits in sorted((source, target), reverse=True))
    places = positions(max(source, target) // min(source, target), 0, 1, wide)

    def piece(whole: Scalar, place: Scalar) -> Scalar:
        return bitcast(bitcast(whole, wide).binary("shr", place * target).to(narrow), node.dtype)

    def shifted(part: Scalar, place: Scalar) -> Scalar:
        return bitcast(part, narrow).to(wide).binary("shl", place * source)

    if source > target:
        return elementwise(piece, reshape(x, (*x.shape, 1)), places, dtype=node.dtype)
    joined = reduce(elementwise(shifted, x, places, dtype=wide), [x.rank - 1], "or", 0)
    return elementwise(lambda bits: bitcast(bits, node.dtype), joined, dtype=node.dtype)


def _batch_norm(node: Node) -> Tensor:
    def body(x: Scalar, scale: Scalar, offset: Scalar, mean: Scalar, variance: Scalar) -> Scalar:
        return scale * ((x - mean) / (variance + node.get("epsilon")).apply("math.sqrt")) + offset

    statistics = [(vector, [node.get("feature_index")]) for vector in node.tensors(1)]
    return generic(body, [(node[0], range(node[0].rank)), *statistics], node[0].shape, node.dtype)


def _map(node: Node) -> list[Tensor]:
    def body(part: int, *elements: Scalar) -> Scalar:
        return Region(node)(*elements)[part]

    parts = parts_of(node.operands)
    return [elementwise(partial(body, n), *parts, dtype=dtype) for n, dtype in enumerate(node.dtypes)]


_BROADCASTING = """add and atan2 compare complex divide maximum minimum multiply or power remainder select
    shift_left shift_right_arithmetic shift_right_logical subtract xor"""
LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(scalars.NAMES, _elementwise),
    **{f"chlo.broadcast_{name}": _elementwise for name in _BROADCASTING.split()},
    "batch_norm_inference": _batch_norm,
    "bitcast_convert": _bitcast,
    "map": _map,
}
