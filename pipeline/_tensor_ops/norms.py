"""Softmax and the norms. Floats narrower than f32 are computed in f32, and rounded once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline._tensor_ops.arithmetic import add, cast, compare, divide, multiply, subtract, widened
from pipeline._tensor_ops.kept import keepable
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, reshape
from pipeline._tensor_ops.reductions import mean, reduction
from pipeline._tensor_ops.tensor import Tensor


class Normalized(NamedTuple):
    """A norm's result and its statistics. Those are not rounded, and have a size of 1 in the reduced axes."""

    result: Tensor
    mean: Tensor
    inverse_deviation: Tensor


@keepable("softmax")
def softmax(x: Tensor, axis: int) -> Tensor:
    wide = widened(x)
    powers = elementwise(lambda a, top: (a - top).apply("math.exp"), wide, reduction("max", wide, [axis]))
    return cast(divide(powers, reduction("add", powers, [axis])), x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The greatest element's term, 1, stays out of the sum, so that a probability near 1 keeps its digits."""
    shifted = subtract(wide := widened(x), reduction("max", wide, [axis]))
    ties = reduction("add", cast(compare("eq", shifted, 0), wide.dtype), [axis])
    lesser = elementwise(lambda a: a.apply("math.exp").where(a.compare("ne", 0), 0), shifted)
    total = elementwise(
        lambda count, rest: (count - 1 + rest).apply("math.log1p"), ties, reduction("add", lesser, [axis])
    )
    return cast(subtract(shifted, total), x.dtype)


def _standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> Normalized:
    """(x - mean) / sqrt(variance + epsilon), not yet rounded to the type of `x`."""
    centre = mean(wide := widened(x), axes)
    factor = _inverse_rms(centred := subtract(wide, centre), axes, epsilon)
    return Normalized(multiply(centred, factor), centre, factor)


@keepable("layer_norm")
def layer_norm(x: Tensor, gain: Tensor | None, bias: Tensor | None, axis: int, epsilon: float) -> Normalized:
    """Over the axes from `axis` on."""
    normal = _standardize(x, range(x.axis(axis), x.rank), epsilon)
    return normal._replace(result=cast(_affine(normal.result, gain, bias), x.dtype))


def rms_norm(x: Tensor, gain: Tensor, axis: int, epsilon: float, *, by_reciprocal: bool = False) -> Tensor:
    """Over the axes from `axis` on. With `by_reciprocal`, the mean is `sum * (1 / n)`, which is cheaper."""
    wide, axes = widened(x), range(x.axis(axis), x.rank)
    if by_reciprocal:
        squares = reduction("add", multiply(wide, wide), axes)
        factor = _inverse_root(multiply(squares, 1 / math.prod(x.shape[axis:])), epsilon)
        normal = elementwise(lambda a, by, weight: a * by * weight, wide, factor, cast(gain, wide.dtype))
    else:
        normal = _affine(multiply(wide, _inverse_rms(wide, axes, epsilon)), gain, None)
    return cast(normal, x.dtype)


def group_norm(x: Tensor, groups: int, gain: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    """`x` is [batch, channels, ...]. `gain` and `bias` have a number for each channel, or for each group."""
    normal = _standardize(reshape(x, (x.shape[0], groups, -1)), [2], epsilon).result
    if given := gain or bias:
        normal = reshape(normal, (x.shape[0], given.size, -1))
        normal = _affine(normal, gain and along(gain, 1, 3), bias and along(bias, 1, 3))
    return reshape(cast(normal, x.dtype), x.shape)


def batch_norm(
    x: Tensor, gain: Tensor, bias: Tensor, centre: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    """With stored statistics. `x` is [batch, channels, ...]. The others have a number per channel."""
    wide = widened(x)
    gain, bias, centre, variance = (
        along(cast(vector, wide.dtype), 1, x.rank) for vector in (gain, bias, centre, variance)
    )
    factor = multiply(gain, _inverse_root(variance, epsilon))
    return cast(_affine(subtract(wide, centre), factor, bias), x.dtype)


def _affine(x: Tensor, gain: Tensor | None, bias: Tensor | None) -> Tensor:
    return add(multiply(x, gain and cast(gain, x.dtype)), bias and cast(bias, x.dtype))


def _inverse_root(mean_square: Tensor, epsilon: float) -> Tensor:
    return elementwise(lambda square: (square + epsilon).apply("math.rsqrt"), mean_square)


def _inverse_rms(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return _inverse_root(mean(multiply(x, x), axes), epsilon)
