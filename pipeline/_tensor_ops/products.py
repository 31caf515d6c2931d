"""Matrix products and convolutions. Floats narrower than f32 are summed in f32, and integers wrap.

Other toolchains match on linalg's named ops, so each product is one of those if there is one for it. With a
range of sizes it is a `linalg.generic`, whose body can skip the padding.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import add, cast, widened, widened_type
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.loops import Access, contract
from pipeline._tensor_ops.movement import along, broadcast, flip, move_axis, narrowed, pad, reshape, transpose
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Shape, Tensor, broadcast_shapes
from pipeline._tensor_ops.windows import Window, overlap_add, window_attributes
from pipeline_errors import ModelError
from pipeline_ir import build, tensors
from pipeline_ir.attributes import INT8
from pipeline_ir.halves import Halves

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class _Order:
    """Where a convolution's operands have their channels, and linalg's ops for that order."""

    is_last: bool
    # By the number of spatial axes.
    dense: Mapping[int, str]
    depthwise: Mapping[int, str]
    # For two spatial axes.
    grouped: str

    def parts(self, shape: Shape) -> tuple[int, int, Shape]:
        """The first size, the channels, and the spatial sizes."""
        return (shape[0], shape[-1], shape[1:-1]) if self.is_last else (shape[0], shape[1], shape[2:])

    def joined(self, first: _Item, channels: Sequence[_Item], spatial: Sequence[_Item]) -> tuple[_Item, ...]:
        """Sizes, axes or indices, in this order."""
        return (first, *spatial, *channels) if self.is_last else (first, *channels, *spatial)

    def channel_axes(self, count: int, spatial_rank: int) -> range:
        start = 1 + spatial_rank if self.is_last else 1
        return range(start, start + count)


_CHANNELS_FIRST = _Order(
    False,
    {1: "conv_1d_ncw_fcw", 2: "conv_2d_nchw_fchw", 3: "conv_3d_ncdhw_fcdhw"},
    {1: "depthwise_conv_1d_ncw_cw", 2: "depthwise_conv_2d_nchw_chw", 3: "depthwise_conv_3d_ncdhw_cdhw"},
    "conv_2d_ngchw_gfchw",
)
_CHANNELS_LAST = _Order(
    True, {2: "conv_2d_nhwc_fhwc"}, {2: "depthwise_conv_2d_nhwc_hwc"}, "conv_2d_nhwgc_gfhwc"
)


def matmul(a: Tensor, b: Tensor, halves: Halves = Halves.MAY_OVERFLOW, *, in_int8: bool = False) -> Tensor:
    """numpy's. If `b` is one matrix, `a`'s batch becomes more rows, so weights are never broadcast."""
    if not (a.rank and b.rank and a.dtype == b.dtype and are_alike(a.shape[-1:], b.shape[-2:][:1])):
        raise ModelError(
            f"{a.dtype.name}{list(a.shape)} and {b.dtype.name}{list(b.shape)} cannot be multiplied"
        )
    depth, rows, columns = a.shape[-1], a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if math.prod(b.shape[:-2]) == 1:
        a, b = reshape(a, (math.prod(a.shape[:-1]), depth)), reshape(b, (depth, math.prod(columns)))
    else:
        left, right = (math.prod(rows), depth), (depth, *columns)
        a = reshape(broadcast(a, (*batch, *left)), (math.prod(batch), *left))
        b = reshape(broadcast(b, (*batch, *right)), (math.prod(batch), *right))
    shape = (*a.shape[:-1], b.shape[-1])
    if _fit_a_named_op(a, b):
        sums = _named("matmul" if a.rank == 2 else "batch_matmul", a, b, shape)
        halves.mark(sums.padded.owner.operation)
    else:
        *outer, row, column, inner = range(a.rank + 1)
        factors = [(widened(a), [*outer, row, inner]), (widened(b), [*outer, inner, column])]
        sums = contract(factors, (*shape, depth), a.rank, halves)
    if in_int8:
        INT8.set(sums.padded.owner.operation, True)
    return reshape(cast(sums, a.dtype), (*batch, *rows, *columns))


def convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    groups: int,
    *,
    channels_last: bool = False,
) -> Tensor:
    """`x` is [batch, channels, ...], and `weights` is [outputs, channels / groups, taps...].

    With `channels_last`, the second axis of both and of the result is the last one instead.
    """
    order = _CHANNELS_LAST if channels_last else _CHANNELS_FIRST
    (batch, channels, _), (outputs, depth, _) = order.parts(x.shape), order.parts(weights.shape)
    if groups < 1 or channels != depth * groups or outputs % groups:
        raise ModelError(
            f"weights of shape {weights.shape} in {groups} groups do not fit an input of shape {x.shape}"
        )
    before = order.joined(0, [0], [window.before for window in windows])
    after = order.joined(0, [0], [window.reach for window in windows])
    start = bias and cast(bias, widened_type(x.dtype))
    sums = _window_sums(pad(x, before, after), weights, start, windows, groups, order)
    return cast(reshape(sums, order.joined(batch, [outputs], [window.count for window in windows])), x.dtype)


def transposed_convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    groups: int,
    *,
    channels_last: bool = False,
) -> Tensor:
    """`weights` is [channels, outputs / groups, taps...], wherever the images have their channels.

    The windows slide over the result. Unlike a convolution of the input spread out with zeros, it does no
    more work for a larger stride.
    """
    order, axis = (_CHANNELS_LAST, x.rank - 1) if channels_last else (_CHANNELS_FIRST, 1)
    if x.shape[axis] != weights.shape[0] or groups < 1 or x.shape[axis] % groups:
        raise ModelError(
            f"weights of shape {weights.shape} in {groups} groups do not fit an input of shape {x.shape}"
        )
    grouped = reshape(widened(weights), (groups, x.shape[axis] // groups, *weights.shape[1:]))
    if all(window.kernel % window.stride == 0 and window.dilation == 1 for window in windows):
        sums = _convolve_phases(widened(x), grouped, windows, order)
    else:
        sums = move_axis(_overlap_products(move_axis(widened(x), axis, 1), grouped, windows), 1, axis)
    return cast(add(sums, bias and along(widened(bias), axis, x.rank)), x.dtype)


def _convolve_phases(x: Tensor, weights: Tensor, windows: Sequence[Window], order: _Order) -> Tensor:
    """Output pixel `stride * i + phase` uses only the taps `stride * j + phase`.

    So one plain convolution computes each phase as a channel of its own, and they are then interleaved.
    """
    (groups, depth, outputs), batch, rank = weights.shape[:3], x.shape[0], len(windows)
    strides, taps = [w.stride for w in windows], [w.kernel // w.stride for w in windows]
    weights = reshape(weights, (groups, depth, outputs, *_interleaved(taps, strides)))
    tap_axes, phase_axes = range(3, weights.rank, 2), range(4, weights.rank, 2)
    *column_axes, last = order.joined(0, [2], phase_axes)
    weights = transpose(flip(weights, tap_axes), [*column_axes, *order.joined(last, [1], tap_axes)])
    columns = order.joined(groups, [outputs], strides)
    weights = reshape(weights, order.joined(math.prod(columns), [depth], taps))
    # It computes only the places i that hold a pixel of the result.
    spans = [(w.before // w.stride, -(-(w.before + w.size) // w.stride)) for w in windows]
    plain = [
        Window(w.count, n, 1, 1, n - 1 - first, end - w.count, end - first)
        for w, n, (first, end) in zip(windows, taps, spans, strict=True)
    ]
    places, sums = (
        [w.count for w in plain],
        convolution(x, weights, None, plain, groups, channels_last=order.is_last),
    )
    # These number the axes of the sums, and say where each goes.
    image, group, output, place_axes, phase_axes = 0, 1, 2, range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    given = order.joined(image, order.joined(group, [output], phase_axes), place_axes)
    wanted = order.joined(image, [group, output], _interleaved(place_axes, phase_axes))
    pixels = transpose(reshape(sums, order.joined(batch, columns, places)), [*map(given.index, wanted)])
    pixels = reshape(pixels, order.joined(batch, [groups * outputs], [*map(operator.mul, places, strides)]))
    for axis, window in enumerate(windows, 1 if order.is_last else 2):
        pixels = narrowed(pixels, axis, window.before % window.stride, window.size)
    return pixels


def _overlap_products(x: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
    """A matmul gives what each input pixel adds through each tap. Each output pixel then sums its share."""
    (batch, _, *sizes), (groups, depth, outputs, *kernel), rank = x.shape, weights.shape, len(windows)
    pixels = move_axis(reshape(x, (batch, groups, depth, math.prod(sizes))), -1, -2)
    shares = matmul(pixels, reshape(weights, (groups, depth, outputs * math.prod(kernel))))
    shares = reshape(shares, (batch, groups, *sizes, outputs, *kernel))
    shares = transpose(
        shares, [0, 1, 2 + rank, *_interleaved(range(2, 2 + rank), range(3 + rank, shares.rank))]
    )
    return overlap_add(reshape(shares, (batch, groups * outputs, *shares.shape[3:])), windows)


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [number for pair in zip(first, second, strict=True) for number in pair]


def _window_sums(
    x: Tensor, weights: Tensor, bias: Tensor | None, windows: Sequence[Window], groups: int, order: _Order
) -> Tensor:
    """`x` is padded. The result may have an axis for the groups."""
    (batch, channels, sizes), (outputs, depth, kernel) = order.parts(x.shape), order.parts(weights.shape)
    places, rank, is_named = [window.count for window in windows], len(windows), _fit_a_named_op(x, weights)

    def named(name: str, x: Tensor, filters: Tensor, *columns: int) -> Tensor:
        shape = order.joined(batch, columns, places)
        axes = order.channel_axes(len(columns), rank)
        start = _spread(reshape(bias, columns), shape, axes) if bias else None
        return _named(name, x, filters, shape, windows, start)

    if is_named and groups == 1 and rank in order.dense:
        return named(order.dense[rank], x, weights, outputs)
    if is_named and groups == channels == outputs and rank in order.depthwise:
        filters = move_axis(reshape(weights, (outputs, *kernel)), 0, -1 if order.is_last else 0)
        return named(order.depthwise[rank], x, filters, outputs)
    columns = groups, outputs // groups
    x = reshape(x, order.joined(batch, [groups, depth], sizes))
    weights = reshape(weights, (*columns, *weights.shape[1:]))
    if is_named and rank == 2:
        return named(order.grouped, x, weights, *columns)
    shape = order.joined(batch, columns, places)
    (group, output), channel = order.channel_axes(2, rank), len(shape)
    slides = [loop for loop in range(1, channel) if loop not in (group, output)]
    taps = range(channel + 1, channel + 1 + rank)
    factors: list[Access] = [
        (widened(x), order.joined(0, [group, channel], [*map(Window.position, windows, slides, taps)])),
        (widened(weights), [group, *order.joined(output, [channel], taps)]),
    ]
    sums = contract(factors, (*shape, depth, *kernel), kept=len(shape))
    sums = reshape(sums, order.joined(batch, [outputs], places))
    return add(sums, bias and along(bias, order.channel_axes(1, rank).start, sums.rank))


def _spread(bias: Tensor, shape: Shape, axes: Sequence[int]) -> ir.Value:
    return tensors.broadcast(bias.value, shape, [axis for axis in range(len(shape)) if axis not in axes])


def _fit_a_named_op(*factors: Tensor) -> bool:
    return all(not factor.is_ranged and factor.size > 0 for factor in factors)


def _named(
    name: str,
    a: Tensor,
    b: Tensor,
    shape: Shape,
    windows: Sequence[Window] = (),
    start: ir.Value | None = None,
) -> Tensor:
    """The op widens its factors itself, so narrow weights stay narrow in memory."""
    dtype = widened_type(a.dtype)

    def body(left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        return (Scalar(total) + Scalar(left).to(dtype) * Scalar(right).to(dtype)).value

    if start is None:
        start = build.fill(shape, build.scalar(0, dtype))
    op = build.structured(f"linalg.{name}", [a.value, b.value], [start], body, window_attributes(windows))
    return Tensor(op.result, dtype)
