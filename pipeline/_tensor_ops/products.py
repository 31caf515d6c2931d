"""Matrix products and convolutions. Floats narrower than f32 are summed in f32, and integers wrap.

Other toolchains match on linalg's named ops, so each product is one of those if there is one for it. With a
range of sizes it is a `linalg.generic`, whose body can skip the padding.
"""

import math
import operator
from collections.abc import Sequence

from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import add, cast, widened, widened_type
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.loops import Access, contract
from pipeline._tensor_ops.movement import along, broadcast, flip, move_axis, narrowed, reshape, transpose
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Shape, Tensor, broadcast_shapes
from pipeline._tensor_ops.windows import Window, overlap_add, padded, window_attributes
from pipeline_errors import ModelError
from pipeline_ir import build, tensors
from pipeline_ir.attributes import INT8
from pipeline_ir.halves import Halves

# By the number of spatial axes.
_DENSE = {1: "conv_1d_ncw_fcw", 2: "conv_2d_nchw_fchw", 3: "conv_3d_ncdhw_fcdhw"}
_DEPTHWISE = {
    1: "depthwise_conv_1d_ncw_cw",
    2: "depthwise_conv_2d_nchw_chw",
    3: "depthwise_conv_3d_ncdhw_cdhw",
}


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
    x: Tensor, weights: Tensor, bias: Tensor | None, windows: Sequence[Window], groups: int
) -> Tensor:
    """`x` is [batch, channels, ...], and `weights` is [outputs, channels / groups, taps...]."""
    if groups < 1 or x.shape[1] != weights.shape[1] * groups or weights.shape[0] % groups:
        raise ModelError(
            f"weights of shape {weights.shape} in {groups} groups do not fit an input of shape {x.shape}"
        )
    shape = (x.shape[0], weights.shape[0], *(window.count for window in windows))
    sums = _window_sums(padded(x, windows, 0), weights, bias and widened(bias), windows, groups)
    return cast(reshape(sums, shape), x.dtype)


def transposed_convolution(
    x: Tensor, weights: Tensor, bias: Tensor | None, windows: Sequence[Window], groups: int
) -> Tensor:
    """`weights` is [channels, outputs / groups, taps...], and the windows slide over the result.

    Unlike a convolution of the input spread out with zeros, it does no more work for a larger stride.
    """
    if x.shape[1] != weights.shape[0] or groups < 1 or x.shape[1] % groups:
        raise ModelError(
            f"weights of shape {weights.shape} in {groups} groups do not fit an input of shape {x.shape}"
        )
    has_phases = all(window.kernel % window.stride == 0 and window.dilation == 1 for window in windows)
    grouped = reshape(widened(weights), (groups, x.shape[1] // groups, *weights.shape[1:]))
    sums = (_convolve_phases if has_phases else _overlap_products)(widened(x), grouped, windows)
    return cast(add(sums, bias and along(widened(bias), 1, x.rank)), x.dtype)


def _convolve_phases(x: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
    """Output pixel `stride * i + phase` uses only the taps `stride * j + phase`.

    So one plain convolution computes each phase as a channel of its own, and they are then interleaved.
    """
    (groups, depth, outputs), rank = weights.shape[:3], len(windows)
    strides, taps = [w.stride for w in windows], [w.kernel // w.stride for w in windows]
    weights = reshape(weights, (groups, depth, outputs, *_interleaved(taps, strides)))
    tap_axes, phase_axes = range(3, weights.rank, 2), range(4, weights.rank, 2)
    weights = transpose(flip(weights, tap_axes), [0, 2, *phase_axes, 1, *tap_axes])
    weights = reshape(weights, (groups * outputs * math.prod(strides), depth, *taps))
    # It computes only the places i that hold a pixel of the result.
    spans = [(w.before // w.stride, -(-(w.before + w.size) // w.stride)) for w in windows]
    plain = [
        Window(w.count, n, 1, 1, n - 1 - first, end - w.count, end - first)
        for w, n, (first, end) in zip(windows, taps, spans, strict=True)
    ]
    leading, places = (x.shape[0], groups * outputs), [window.count for window in plain]
    phases = reshape(convolution(x, weights, None, plain, groups), (*leading, *strides, *places))
    pixels = transpose(phases, [0, 1, *_interleaved(range(2 + rank, phases.rank), range(2, 2 + rank))])
    pixels = reshape(pixels, (*leading, *map(operator.mul, places, strides)))
    for axis, window in enumerate(windows, 2):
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
    x: Tensor, weights: Tensor, bias: Tensor | None, windows: Sequence[Window], groups: int
) -> Tensor:
    (batch, channels, *sizes), (outputs, depth, *kernel) = x.shape, weights.shape
    places, is_named = [window.count for window in windows], _fit_a_named_op(x, weights) and len(sizes) <= 3
    if is_named and groups == 1:
        return _named(_DENSE[len(sizes)], x, weights, (batch, outputs, *places), windows, bias)
    if is_named and groups == channels == outputs:
        filters = reshape(weights, (outputs, *kernel))
        return _named(_DEPTHWISE[len(sizes)], x, filters, (batch, outputs, *places), windows, bias)
    x = reshape(x, (batch, groups, depth, *sizes))
    weights = reshape(weights, (groups, outputs // groups, depth, *kernel))
    shape = (batch, *weights.shape[:2], *places)
    if is_named and len(sizes) == 2:
        return _named("conv_2d_ngchw_gfchw", x, weights, shape, windows, bias and reshape(bias, shape[1:3]))
    image, group, output, channel = 0, 1, 2, len(shape)
    taps = range(channel + 1, channel + 1 + len(sizes))
    factors: list[Access] = [
        (widened(x), [image, group, channel, *map(Window.position, windows, range(3, channel), taps)]),
        (widened(weights), [group, output, channel, *taps]),
    ]
    sums = reshape(contract(factors, (*shape, depth, *kernel), kept=len(shape)), (batch, outputs, *places))
    return add(sums, bias and along(bias, 1, sums.rank))


def _fit_a_named_op(*factors: Tensor) -> bool:
    return all(not factor.is_ranged and factor.size > 0 for factor in factors)


def _named(
    name: str, a: Tensor, b: Tensor, shape: Shape, windows: Sequence[Window] = (), bias: Tensor | None = None
) -> Tensor:
    """The op widens its factors itself, so narrow weights stay narrow in memory.

    `bias` has the result's axes from the second on, as far as it goes. The sums start from it.
    """
    dtype = widened_type(a.dtype)

    def body(left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        return (Scalar(total) + Scalar(left).to(dtype) * Scalar(right).to(dtype)).value

    if bias:
        start = tensors.broadcast(cast(bias, dtype).value, shape, [0, *range(1 + bias.rank, len(shape))])
    else:
        start = build.fill(shape, build.scalar(0, dtype))
    op = build.structured(f"linalg.{name}", [a.value, b.value], [start], body, window_attributes(windows))
    return Tensor(op.result, dtype)
