"""Pools and the bilinear resize. They work on the codes themselves, whose scale the result keeps."""

from functools import partial, reduce

import numpy as np

from pipeline._frontends.litert.codes import fractions
from pipeline._frontends.litert.codes.coding import codings
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.pools import pooled
from pipeline._frontends.litert.ops.resize import new_sizes, source_position
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.loops import Body, elementwise, tabulate
from pipeline._tensor_ops.pools import window_counts, window_reduce
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline._tensor_ops.windows import Window

# The fractional bits of a position in a signed image.
_BITS = 10
_PIXEL = 1 << _BITS

# Along one axis: the two pixels that are read, each with its weight.
_Taps = list[tuple[Scalar, Scalar]]


def _max_pool(node: Node) -> Tensor:
    _, result = codings(node, 1)
    largest = pooled(node, node[0], lambda x, windows: window_reduce("max", x, windows))
    return elementwise(lambda code: code.clamp(result.low, result.high), largest)


def _average_pool(node: Node) -> Tensor:
    _, result = codings(node, 1)

    def mean(total: Scalar, count: Scalar) -> Scalar:
        """With ties away from zero. Past the end of a range, a window may be empty."""
        half = count >> 1
        rounded = (total + half).where(total.compare("gt", 0), total - half) / count.binary("max", 1)
        return rounded.clamp(result.low, result.high).to(result.dtype)

    def pool(x: Tensor, windows: list[Window]) -> Tensor:
        sums = window_reduce("add", cast(x, np.int32), windows)
        counts = window_counts(windows, np.int32, counts_padding=False)
        return elementwise(mean, sums, counts, dtype=result.dtype)

    return pooled(node, node[0], pool)


def _resize(node: Node) -> Tensor:
    """uint8 is interpolated in f32, and the signed types in fixed point."""
    x, (_, result), counts = node[0], codings(node, 1), new_sizes(node)
    taps, blend = (_real_taps, _real_blend) if result.dtype == np.uint8 else (_fixed_taps, _fixed_blend)

    def element(batch: Scalar, row: Scalar, column: Scalar, channel: Scalar) -> Scalar:
        def read(*pixel: Scalar) -> Scalar:
            return x.unchecked_at(batch, *pixel, channel)

        places = (place.to(np.int32) for place in (row, column))
        return blend(read, *map(partial(taps, node), places, x.shape[1:3], counts)).to(result.dtype)

    return tabulate((x.shape[0], *counts, x.shape[3]), result.dtype, element)


def _real_taps(node: Node, place: Scalar, size: int, count: int) -> _Taps:
    at = source_position(node, *(place.like(number).to(np.float32) for number in (place, size, count)))
    first, second = (at.apply(op).to(np.int32) for op in ("math.floor", "math.ceil"))
    share = at - first.binary("max", 0).to(np.float32)
    return [(_pixel(first, size), share.like(1) - share), (_pixel(second, size), share)]


def _real_blend(read: Body, rows: _Taps, columns: _Taps) -> Scalar:
    terms = [read(y, x).to(np.float32) * height * width for x, width in columns for y, height in rows]
    return reduce(Scalar.__add__, terms) + 0.5


def _fixed_taps(node: Node, place: Scalar, size: int, count: int) -> _Taps:
    old, new = place.like(size), place.like(count)
    if node.option("alignCorners"):
        old, new = old - 1, new - 1
    step = (old * _PIXEL + (new >> 1)) / new.binary("max", 1)
    at = place * step + ((step >> 1) - _PIXEL // 2) if node.option("halfPixelCenters") else place * step
    first, share = at >> _BITS, at & _PIXEL - 1
    return [(_pixel(first, size), share.like(_PIXEL) - share), (_pixel(first + 1, size), share)]


def _fixed_blend(read: Body, rows: _Taps, columns: _Taps) -> Scalar:
    terms = []
    for y, height in rows:
        left, right = (read(y, x) for x, _ in columns)
        line = left.to(np.int32) * columns[0][1] + right.to(np.int32) * columns[1][1]
        wide = np.int32 if left.value.type.width == 8 else np.int64
        terms.append(line.to(wide) * height.to(wide))
    return fractions.shifted_right(terms[0] + terms[1], 2 * _BITS)


def _pixel(position: Scalar, size: int) -> Scalar:
    """Kernels know the bounds of an index that was clamped as one, and do not check it."""
    return position.to_index().clamp(0, size - 1)


LOWERINGS: dict[str, Lowering] = {
    "AVERAGE_POOL_2D": _average_pool,
    "MAX_POOL_2D": _max_pool,
    "RESIZE_BILINEAR": _resize,
}
