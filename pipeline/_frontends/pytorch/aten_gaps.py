"""Decompositions of the ATen ops that torch-mlir does not lower, or lowers in only some of their forms.

Each returns NotImplemented for a form that torch-mlir handles well.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]


def gap_table() -> Table:
    pools = {
        aten.max_pool2d_with_indices.default: 2,
        aten.max_pool3d_with_indices.default: 3,
        aten.avg_pool2d.default: 2,
        aten.avg_pool3d.default: 3,
    }
    return {op: _with_batch(op, rank) for op, rank in pools.items()} | {
        aten.convolution.default: _transposed_convolution,
        aten.roll.default: _roll,
        aten.floor_divide.default: lambda x, y: _floor_divide(x, y, rounding_mode="floor"),
        aten.div.Tensor_mode: _floor_divide,
        aten.div.Scalar_mode: _floor_divide,
        aten.cumprod.default: _cumulative_product,
        aten.sort.stable: lambda x, *, stable, dim=-1, descending=False: aten.sort.default(
            x, dim, descending
        ),
        aten.isfinite.default: lambda x: x.abs() < math.inf,
        aten.all.dims: lambda x, dim=None, keepdim=False: ~(x == 0).any(dim, keepdim),
        aten.erfc.default: lambda x: 1 - x.erf(),
        aten.hypot.default: lambda a, b: (a * a + b * b).sqrt(),
        aten.fmax.default: lambda a, b: torch.where(b.isnan() | (a > b), a, b),
        aten.fmin.default: lambda a, b: torch.where(b.isnan() | (a < b), a, b),
        aten.searchsorted.Tensor: _search_sorted,
        aten.bucketize.Tensor: lambda x, boundaries, **options: _search_sorted(boundaries, x, **options),
        aten.masked_scatter.default: _masked_scatter,
        aten._cdist_forward.default: _distances,
    }


def _with_batch(pool: Any, spatial_rank: int) -> Callable[..., Any]:
    def decomposition(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.dim() > spatial_rank + 1:
            return NotImplemented
        result = pool(x[None], *args, **kwargs)
        return result[0] if isinstance(result, Tensor) else tuple(each[0] for each in result)

    return decomposition


def _transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    """One plain convolution that computes each phase of the stride as a channel, and then interleaves them.

    Spreading the input out with zeros, as torch-mlir does, multiplies the work by the strides.
    """
    if not transposed:
        return NotImplemented
    rank, channels = x.dim() - 2, weight.shape[1] * groups
    stride, padding, dilation, output_padding = (
        list(each) * (rank // len(each)) for each in (stride, padding, dilation, output_padding)
    )
    lengths: list[int] = []
    taps: list[int] = []
    for axis in reversed(range(rank)):
        dim = axis + 2
        size = (weight.shape[dim] - 1) * dilation[axis] + 1
        if dilation[axis] > 1:
            spread = _resized(weight.unsqueeze(dim + 1), dim + 1, 0, dilation[axis])
            weight = spread.flatten(dim, dim + 1).narrow(dim, 0, size)
        lengths.insert(0, (x.shape[dim] - 1) * stride[axis] + size - 2 * padding[axis] + output_padding[axis])
        taps.insert(0, math.ceil(size / stride[axis]))
        weight = _resized(weight, dim, 0, taps[0] * stride[axis]).unflatten(dim, (taps[0], stride[axis]))
        weight = weight.flip(dim) if taps[0] > 1 else weight
    # [groups, inputs, outputs, taps, phases, ...] to [groups, outputs, phases..., inputs, taps...]
    order = [0, 2, *range(4, 3 + 2 * rank, 2), 1, *range(3, 3 + 2 * rank, 2)]
    weight = weight.unflatten(0, (groups, -1)).permute(order).flatten(0, 1 + rank)
    y = torch.convolution(
        x, weight, None, [1] * rank, [n - 1 for n in taps], [1] * rank, False, [0] * rank, groups
    )
    pairs = [dim for axis in range(rank) for dim in (2 + rank + axis, 2 + axis)]
    sizes = [size * step for size, step in zip(y.shape[2:], stride, strict=True)]
    y = y.unflatten(1, (channels, *stride)).permute(0, 1, *pairs).reshape(len(y), channels, *sizes)
    for axis in range(rank):
        y = _resized(y, axis + 2, padding[axis], lengths[axis])
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def _resized(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements from `start` on, with zeros past the end."""
    if (missing := start + length - x.shape[dim]) > 0:
        x = functional.pad(x, [0, 0] * (x.dim() - 1 - dim) + [0, missing])
    return x if length == x.shape[dim] else x.narrow(dim, start, length)


def _floor_divide(x: Tensor, y: Tensor | float, *, rounding_mode: str | None) -> Any:
    """torch-mlir floors a quotient of floats, which cannot hold every integer."""
    if rounding_mode != "floor" or torch.result_type(x, y).is_floating_point:
        return NotImplemented
    return torch.div(x - x % y, y, rounding_mode="trunc")


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if x.numel() and (cut := -shift % x.shape[dim]):
            x = torch.cat([x.narrow(dim, cut, x.shape[dim] - cut), x.narrow(dim, 0, cut)], dim)
    return x.clone()


def _cumulative_product(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    return NotImplemented if dtype is None else x.to(dtype).cumprod(dim)


def _search_sorted(
    sequence: Tensor,
    values: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Counts the elements before each value, for which their order does not matter."""
    sequence = sequence.unsqueeze(-2) if sequence.dim() > 1 else sequence
    after = sequence > values[..., None] if right or side == "right" else sequence >= values[..., None]
    return (~after).to(torch.int32).sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if not source.numel():
        return x.clone()
    taken = (mask.flatten().long().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[taken].reshape(x.shape), x)


def _distances(a: Tensor, b: Tensor, p: float, _: int | None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)
