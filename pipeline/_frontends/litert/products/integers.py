"""A layer from codes to codes: exact sums, and then each kernel's own way of scaling them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline._frontends.litert.activations import code_range
from pipeline._frontends.litert.codes.coding import Coding, ratio_of
from pipeline._frontends.litert.products.layer import Layer, Operand
from pipeline._tensor_ops.arithmetic import cast, limits
from pipeline._tensor_ops.loops import Body, elementwise
from pipeline._tensor_ops.scalar import Scalar, bits_of
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array, DType
from pipeline_ir.fixed_point import FixedPoint, Rounding
from pipeline_ir.sizes import most

_I32_LIMIT = 1 << 31


class Scaling(NamedTuple):
    """`body` takes a sum and an element of each table, and gives an i32. Tables run along the channels."""

    body: Body
    tables: Sequence[Array]


# From the real scales, and the type of the sums.
Scaler = Callable[[Array, DType], Scaling]


def with_32_bit_sums(scale: Array, dtype: DType) -> Scaling:
    """A multiplier of 31 bits, and two roundings. A larger sum wraps."""
    multiply, tables = _fixed_point(FixedPoint.of(scale), Rounding.DOUBLE)
    return Scaling(lambda total, *entries: multiply(total.to(np.int32), *entries), tables)


def with_64_bit_sums(scale: Array, dtype: DType) -> Scaling:
    """A multiplier of 15 bits, and one rounding."""
    return _fixed_point(FixedPoint.of(scale).narrowed(), Rounding.SINGLE)


def _fixed_point(scale: FixedPoint, rounding: Rounding) -> Scaling:
    def body(*numbers: Scalar) -> Scalar:
        return Scalar(scale.multiply(*(number.value for number in numbers), rounding=rounding))

    return Scaling(body, scale.tables)


def requantized(layer: Layer, scaler: Scaler, *, by_version: bool = False) -> Tensor:
    """`by_version` is for the kernels in which LiteRT 2.3 multiplies two single scales in f32."""
    result = Coding.of(layer.result).within(code_range(layer.activation, layer.result))
    if layer.x.scales.scale.size > 1:
        raise CompileError("its input must have one scale and one zero point")
    of_input, of_weights = layer.x.scales.scale, layer.weight_scales
    is_rounded = by_version and of_weights.size == 1
    product = (
        np.array([ratio_of([*of_input, *of_weights], [])])
        if is_rounded
        else of_input.astype(float) * of_weights
    )
    scale = product / result.scale
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise ModelError("its scales must be finite, and not negative")
    sums = exact_sums(layer)
    multiply, tables = scaler(scale, sums.dtype)
    return elementwise(
        lambda *numbers: result.code(multiply(*numbers)), sums, *map(constant, tables), dtype=result.dtype
    )


def exact_sums(layer: Layer) -> Tensor:
    """In i32, unless 16-bit codes could pass its range. With codes of 8 bits it wraps, as LiteRT's does."""
    x, weights, bias = layer.x, layer.weights, layer.bias
    if max(bits_of(x.tensor.dtype), bits_of(weights.tensor.dtype)) <= 8 or _bound(layer) < _I32_LIMIT:
        return layer.product(centred(x), centred(weights), bias and cast(bias, np.int32))
    if _depth(layer) * 255 * 255 >= _I32_LIMIT or x.scales.zero.any() or weights.scales.zero.any():
        return layer.product(centred(x, np.int64), centred(weights, np.int64), bias and cast(bias, np.int64))
    # Only sums of 32 bits run on the tiled kernels, so each pair of bytes gets its own.
    pairs = list(itertools.product(_bytes(x.tensor), _bytes(weights.tensor)))

    def joined(*numbers: Scalar) -> Scalar:
        terms = [number.to(np.int64) for number in numbers]
        for position, ((_, left), (_, right)) in enumerate(pairs):
            terms[position] <<= left + right
        return sum(terms[1:], terms[0])

    parts = [layer.product(left, right, None) for (left, _), (right, _) in pairs]
    return elementwise(joined, *parts, *([bias] if bias else []), dtype=np.int64)


def centred(operand: Operand, dtype: type[np.signedinteger] = np.int32) -> Tensor:
    """The codes less their zero point. Narrow constants stay narrow in memory."""
    zero = operand.scales.zero
    if np.ptp(zero):
        raise CompileError("a zero point for each channel is not supported")
    if not zero.any():
        return cast(operand.tensor, dtype)
    return elementwise(lambda code: code.to(dtype) - int(zero[0]), operand.tensor, dtype=dtype)


def _bytes(codes: Tensor) -> list[tuple[Tensor, int]]:
    """Each byte as an i32, with its place in bits. The lower of two is unsigned."""
    if bits_of(codes.dtype) <= 8:
        return [(cast(codes, np.int32), 0)]
    high = elementwise(lambda code: (code >> 8).to(np.int8), codes, dtype=np.int8)
    return [(cast(high, np.int32), 8), (cast(cast(codes, np.uint8), np.int32), 0)]


def _bound(layer: Layer) -> float:
    """No input gives a sum of a greater magnitude."""
    weights, bias = layer.weights.tensor.array, (layer.bias or constant(0)).array
    if weights is None:
        column = _reach(layer.weights) * _depth(layer)
    else:
        sizes = np.abs(weights.astype(np.int32) - int(layer.weights.scales.zero[0]))
        column = int(sizes.sum(tuple(layer.summed_axes), np.int64).max(initial=0))
    return _reach(layer.x) * column + (
        math.inf if bias is None else np.abs(bias.astype(float)).max(initial=0)
    )


def _reach(operand: Operand) -> int:
    return int(max(abs(end - operand.scales.zero[0]) for end in limits(operand.tensor.dtype)))


def _depth(layer: Layer) -> int:
    return math.prod(most(layer.weights.tensor.shape[axis]) for axis in layer.summed_axes)
