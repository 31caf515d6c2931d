"""Conversions between types, of the numbers or of their bits. Scales play no part."""

import functools

import numpy as np

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import cast, limits, logical_or
from pipeline._tensor_ops.computed import elements_of, span_of
from pipeline._tensor_ops.gather import unstack
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scalar import Scalar, bits_of
from pipeline._tensor_ops.scalar_functions import bitcast
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import DType

# From f32, these saturate. C leaves the result open where any other integer type cannot hold a float.
_SATURATING = ("int2", "int4", "uint4", "uint8", "int16", "int32")
_LONGEST_SHAPE = 8


def _cast(node: Node) -> Tensor:
    x, dtype = node[0], node.dtype
    if x.known is not None and x.known.dtype == object and dtype in (np.int32, np.int64):
        return Tensor(x.known, dtype, x.extents)
    if x.dtype != np.float32 or dtype.name not in _SATURATING or _are_sizes(x, dtype):
        return cast(x, dtype)
    low, high = limits(dtype)

    def saturated(number: Scalar) -> Scalar:
        if dtype != np.int32:
            return number.clamp(low, high).where(number.compare("eq", number), high).to(dtype)
        fits = number.compare("lt", high + 1)
        return number.binary("max", low).where(fits, 0).to(dtype).where(fits, high)

    return elementwise(saturated, x, dtype=dtype)


def _are_sizes(x: Tensor, dtype: DType) -> bool:
    """Whether it is a few numbers that always fit. With no clamp, `int(height * 0.5)` stays a formula."""
    if x.is_ranged or x.size > _LONGEST_SHAPE:
        return False
    low, high = limits(dtype)
    return all(low < least <= most < high for least, most in map(span_of, elements_of(x)))


def _bitcast(node: Node) -> Tensor:
    """A narrower type adds a last axis, and a wider one takes it away. The low bits come first."""
    x, dtype = node[0], node.dtype
    if np.bool_ in (x.dtype, dtype) or min(old := bits_of(x.dtype), new := bits_of(dtype)) < 8:
        raise CompileError(f"reading {x.dtype.name} as {dtype.name} is not supported")
    source, target = np.dtype(f"uint{old}"), np.dtype(f"uint{new}")
    words = _reinterpreted(x, source)
    if new < old:
        shifts = constant(range(0, old, new), source)
        words = elementwise(
            lambda word, shift: word.binary("shr", shift).to(target),
            reshape(words, (*x.shape, 1)),
            shifts,
            dtype=target,
        )
    elif new > old:
        if x.shape[-1:] != (new // old,):
            raise ModelError(f"to become {dtype.name}, a last axis must have {new // old} elements")
        shifts = constant(range(0, new, old), target)
        placed = elementwise(lambda shift, word: word.to(target).binary("shl", shift), shifts, words)
        words = functools.reduce(logical_or, unstack(placed, -1))
    return _reinterpreted(words, dtype)


def _reinterpreted(x: Tensor, dtype: DType) -> Tensor:
    return elementwise(lambda element: bitcast(element, dtype), x, dtype=dtype)


MOVES: dict[str, Lowering] = {"BITCAST": _bitcast, "CAST": _cast}
