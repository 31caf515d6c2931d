"""Sums, means and products of codes, and the L2 norm."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline._frontends.litert.codes import fractions
from pipeline._frontends.litert.codes.coding import BYTES, SIGNED, codings, rescaled
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.reductions import reduced
from pipeline._tensor_ops.arithmetic import multiply
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.loops import elementwise, for_loop, tabulate
from pipeline._tensor_ops.movement import reshape, transpose
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.build import index
from pipeline_ir.fixed_point import FixedPoint, Rounding
from pipeline_ir.sizes import Size


def _sum(node: Node) -> Tensor:
    """SUM or MEAN."""
    source, result = codings(node, 1)
    ratio = source.scale / result.scale

    def reducer(x: Tensor, axes: Sequence[int]) -> Tensor:
        count = math.prod(x.shape[axis] for axis in axes)

        def body(total: Scalar) -> Scalar:
            steps = rescaled(total, ratio) if node.op == "SUM" else _mean(total, FixedPoint.of(ratio), count)
            # LiteRT gives the code 0 for an empty axis.
            return result.code(steps).where(total.like(count).compare("gt", 0), 0)

        sums = reduction("add", elementwise(source.steps, x, dtype=np.int32), axes)
        return elementwise(body, sums, dtype=result.dtype)

    return reduced(node, node[0], reducer)


def _mean(total: Scalar, scale: FixedPoint, count: int) -> Scalar:
    """The multiplier is divided by the count, which may be a range, and rounded down."""
    multiplier, shift = int(scale.multiplier), int(scale.shift)
    if not isinstance(count, Size):
        extra = min(max(count, 1).bit_length() - 1, 31 + shift)
        mean = FixedPoint(*np.array([(multiplier << extra) // max(count, 1), shift - extra], np.int32))
        return Scalar(mean.multiply(total.value, rounding=Rounding.DOUBLE))
    divisor = total.like(count).binary("max", 1)
    bits = (total.like(30) - fractions.headroom(divisor)).binary("min", 31 + shift)
    quotient = (total.like(multiplier).to(np.int64) << bits.to(np.int64)) / divisor.to(np.int64)
    return fractions.scaled(total, quotient.to(np.int32), total.like(shift) - bits)


def _product(node: Node) -> Tensor:
    """Each step, in order, takes an equal share of the change of scale."""
    source, result = codings(node, 1, SIGNED)

    def reducer(x: Tensor, axes: Sequence[int]) -> Tensor:
        count = int(math.prod(x.shape[axis] for axis in axes))
        if count == 1 and x.array is not None:
            # LiteRT copies a constant's codes, whatever the scales.
            return x
        kept = [axis for axis in range(x.rank) if axis not in axes]
        require_at_most(1, count, "a quantized product needs at least one factor")
        scale = FixedPoint.of(source.scale / result.scale ** (1 / count)).narrowed()
        rows = reshape(transpose(x, [*kept, *axes]), [*(x.shape[axis] for axis in kept), count])

        def scaled(total: Scalar, factor: Scalar) -> Scalar:
            exact = total.to(np.int64) * factor.to(np.int64)
            return Scalar(scale.multiply(exact.value, rounding=Rounding.SINGLE))

        def element(*at: Scalar) -> Scalar:
            def factor(position: Scalar) -> Scalar:
                return source.steps(rows.unchecked_at(*at, position))

            first, second, end = (Scalar(index(number)) for number in (0, 1, count))
            [total] = for_loop(second, end, [factor(first)], lambda n, total: [scaled(total, factor(n))])
            return result.code(scaled(total, total.like(1)))

        products = tabulate(rows.shape[:-1], result.dtype, element)
        return reshape(products, [1 if axis in axes else size for axis, size in enumerate(x.shape)])

    return reduced(node, node[0], reducer)


def _l2_normalization(node: Node) -> Tensor:
    source, result = codings(node, 1, BYTES)
    result.require(1 / 128, 128 if result.dtype == np.uint8 else 0)
    steps = elementwise(source.steps, node[0], dtype=np.int32)
    squares = reduction("add", multiply(steps, steps), [-1])
    multipliers = elementwise(lambda total: fractions.inverse_root(total)[0], squares)
    shifts = elementwise(lambda total: fractions.inverse_root(total)[1], squares)

    def body(x: Scalar, multiplier: Scalar, shift: Scalar) -> Scalar:
        if result.dtype == np.uint8:
            return result.code(fractions.scaled(x << 7, multiplier, shift))
        return result.code(fractions.scaled(x, multiplier, shift + 7))

    return elementwise(body, steps, multipliers, shifts, dtype=result.dtype)


LOWERINGS: dict[str, Lowering] = {
    "L2_NORMALIZATION": _l2_normalization,
    "MEAN": _sum,
    "REDUCE_PROD": _product,
    "SUM": _sum,
}
