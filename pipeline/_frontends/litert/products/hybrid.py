"""Dynamic-range layers: the weights are codes, and each row of a float input is quantized as it comes."""

from typing import NamedTuple

import numpy as np

from pipeline._frontends.litert.products.layer import Layer
from pipeline._frontends.litert.products.zero_points import STEPS, zero_point
from pipeline._tensor_ops.arithmetic import add, cast, multiply, subtract, widened
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.quantization import GivenQuantization, dequantize
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, constant


class _Rows(NamedTuple):
    """Codes, and for each row a scale and perhaps a zero point, which broadcast against them."""

    codes: Tensor
    scale: Tensor
    zero: Tensor | None

    def centred(self, dtype: type[np.number] = np.int32) -> Tensor:
        return subtract(cast(self.codes, dtype), self.zero and cast(self.zero, dtype))


def hybrid(layer: Layer, leading: int, *, is_asymmetric: bool, scales_in_turn: bool = False) -> Tensor:
    """The `leading` axes of the input count its rows. Most kernels first multiply the two scales."""
    rows = _quantized_rows(layer, leading, is_asymmetric=is_asymmetric)
    sums = layer.product(rows.centred(), cast(signed(layer.weights.tensor), np.int32), None)

    def scaled(total: Scalar, of_weights: Scalar, of_row: Scalar) -> Scalar:
        real = total.to(np.float32)
        return real * of_weights * of_row if scales_in_turn else real * (of_weights * of_row)

    values = elementwise(scaled, sums, constant(layer.weight_scales), rows.scale, dtype=np.float32)
    return _finished(layer, values)


def blockwise(layer: Layer) -> Tensor:
    """For a matrix of inputs. The back end sums each block in integers."""
    rows = _quantized_rows(layer, 1, is_asymmetric=True)
    codes, scales = layer.weights.tensor, layer.weights.scales
    assert scales.block
    given = GivenQuantization(codes.dtype, (1, scales.block), constant(scales.scale), constant(scales.zero))
    sums = layer.product(rows.centred(np.float32), dequantize(codes, given), None)
    return _finished(layer, multiply(sums, rows.scale))


def _finished(layer: Layer, values: Tensor) -> Tensor:
    return cast(layer.activated(add(values, layer.bias and widened(layer.bias))), layer.x.tensor.dtype)


def signed(codes: Tensor) -> Tensor:
    """The first converters declared signed weights as uint8, and these kernels still read them so."""
    if codes.dtype != np.uint8:
        return codes
    return cast(codes, np.int8) if codes.array is None else constant(codes.array.view(np.int8))


def _quantized_rows(layer: Layer, leading: int, *, is_asymmetric: bool) -> _Rows:
    x = widened(layer.x.tensor)
    return (_asymmetric if is_asymmetric else _symmetric)(x, range(leading, x.rank))


def _symmetric(x: Tensor, axes: range) -> _Rows:
    largest = reduction("max", elementwise(absolute, x), axes)
    largest = elementwise(lambda size: size.where(size.compare("ne", 0), 127), largest)
    inverse = elementwise(lambda size: size.like(127) / size, largest)
    codes = elementwise(
        lambda a, factor: _rounded(a * factor).clamp(-127, 127).to(np.int8), x, inverse, dtype=np.int8
    )
    return _Rows(codes, elementwise(lambda size: size / 127, largest), None)


def _asymmetric(x: Tensor, axes: range) -> _Rows:
    below = elementwise(lambda least: (-least).binary("max", 0), reduction("min", x, axes))
    above = elementwise(lambda most: most.binary("max", 0), reduction("max", x, axes))
    scale = elementwise(lambda width: (width / STEPS).where(width.compare("ne", 0), 1), add(below, above))
    zero = elementwise(zero_point, below, above, scale, dtype=np.int8)

    def code(a: Scalar, factor: Scalar, zero: Scalar) -> Scalar:
        return (_rounded(a * factor) + zero.to(np.int32)).clamp(-128, 127).to(np.int8)

    inverse = elementwise(lambda step: step.like(1) / step, scale)
    return _Rows(elementwise(code, x, inverse, zero, dtype=np.int8), scale, zero)


def _rounded(x: Scalar) -> Scalar:
    return x.apply("math.round").to(np.int32)
