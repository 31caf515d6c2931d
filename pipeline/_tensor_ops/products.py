"""Matrix products and convolutions. Floats narrower than f32 are summed in f32, and integers wrap.

Other toolchains match on linalg's named ops, so each product is one of those if there is one for it. With a
range of sizes it is a `linalg.generic`, whose body can skip the padding.
"""

import math
from collections.abc import Sequence

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import add, cast, widened, widened_type
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.loops import Access, contract
from pipeline._tensor_ops.movement import along, broadcast, reshape
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Shape, Tensor, broadcast_shapes, full
from pipeline._tensor_ops.windows import Window, padded
from pipeline_errors import ModelError
from pipeline_ir import build
from pipeline_ir.halves import Halves

# By the number of spatial axes.
_DENSE = {1: "conv_1d_ncw_fcw", 2: "conv_2d_nchw_fchw", 3: "conv_3d_ncdhw_fcdhw"}
_DEPTHWISE = {
    1: "depthwise_conv_1d_ncw_cw",
    2: "depthwise_conv_2d_nchw_chw",
    3: "depthwise_conv_3d_ncdhw_cdhw",
}


def matmul(a: Tensor, b: Tensor, halves: Halves = Halves.MAY_OVERFLOW) -> Tensor:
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
    sums = reshape(_window_sums(padded(x, windows, 0), weights, windows, groups), shape)
    return cast(add(sums, bias and along(widened(bias), 1, x.rank)), x.dtype)


def _window_sums(x: Tensor, weights: Tensor, windows: Sequence[Window], groups: int) -> Tensor:
    (batch, channels, *sizes), (outputs, depth, *kernel) = x.shape, weights.shape
    places, is_named = [window.count for window in windows], _fit_a_named_op(x, weights) and len(sizes) <= 3
    if is_named and groups == 1:
        return _named(_DENSE[len(sizes)], x, weights, (batch, outputs, *places), windows)
    if is_named and groups == channels == outputs:
        filters = reshape(weights, (outputs, *kernel))
        return _named(_DEPTHWISE[len(sizes)], x, filters, (batch, outputs, *places), windows)
    x = reshape(x, (batch, groups, depth, *sizes))
    weights = reshape(weights, (groups, outputs // groups, depth, *kernel))
    shape = (batch, *weights.shape[:2], *places)
    if is_named and len(sizes) == 2:
        return _named("conv_2d_ngchw_gfchw", x, weights, shape, windows)
    image, group, output, channel = 0, 1, 2, len(shape)
    taps = range(channel + 1, channel + 1 + len(sizes))
    factors: list[Access] = [
        (widened(x), [image, group, channel, *map(Window.position, windows, range(3, channel), taps)]),
        (widened(weights), [group, output, channel, *taps]),
    ]
    return contract(factors, (*shape, depth, *kernel), kept=len(shape))


def _fit_a_named_op(*factors: Tensor) -> bool:
    return all(not factor.is_ranged and factor.size > 0 for factor in factors)


def _named(name: str, a: Tensor, b: Tensor, shape: Shape, windows: Sequence[Window] = ()) -> Tensor:
    """The op widens its factors itself, so narrow weights stay narrow in memory."""
    dtype = widened_type(a.dtype)
    steps = {"strides": [w.stride for w in windows], "dilations": [w.dilation for w in windows]}
    attributes = {key: ir.DenseElementsAttr.get(np.int64(step)) for key, step in steps.items() if step}

    def body(left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        return (Scalar(total) + Scalar(left).to(dtype) * Scalar(right).to(dtype)).value

    zeros = build.fill(shape, full((), 0, dtype).element())
    op = build.structured(f"linalg.{name}", [a.value, b.value], [zeros], body, attributes)
    return Tensor(op.result, dtype)
