"""Decompositions of the ATen ops that search, or write at positions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pipeline._frontends.pytorch.decompose.checks import require
from pipeline._frontends.pytorch.nodes import Decompositions, aten

_IDENTITIES = {"prod": 1, "amax": -math.inf, "amin": math.inf}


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
    if sorter is not None:
        require((sorter >= 0) & (sorter < sequence.shape[-1]), "searchsorted: the sorter is out of range")
    sequence = sequence.unsqueeze(-2) if sequence.dim() > 1 else sequence
    after = sequence > values[..., None] if right or side == "right" else sequence >= values[..., None]
    return (~after).to(torch.int32).sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **options: bool) -> Tensor:
    along = [-1 if axis == dim % x.dim() else 1 for axis in range(x.dim())]
    return x.scatter_reduce(dim, index.long().reshape(along).expand(source.shape), source, reduce, **options)


def _segment_reduce(
    x: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
    **_: Any,
) -> Any:
    if offsets is None:
        if lengths is None:
            return NotImplemented
        offsets = functional.pad(lengths.cumsum(-1), [1, 0])
        if not unsafe:
            are_right = (lengths >= 0) & (offsets[..., -1:] == x.shape[axis])
            require(are_right, "segment_reduce: the lengths are negative, or do not add up to the input's")
    name = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    shape = [offsets.shape[-1] + 1 if dim == axis % x.dim() else size for dim, size in enumerate(x.shape)]
    trailing = (..., *[None] * (x.dim() - offsets.dim()))
    # The first place and the last take what is in no segment.
    steps = torch.arange(x.shape[axis]).expand(*offsets.shape[:-1], -1)
    places = torch.searchsorted(offsets, steps, right=True)[trailing].expand(x.shape)
    totals = x.new_full(shape, _IDENTITIES.get(name, 0) if initial is None else initial)
    totals = totals.scatter_reduce(axis, places, x, name).narrow(axis, 1, shape[axis] - 2)
    counts = offsets.diff()[trailing]
    return totals / (counts if initial is None else counts.clamp(min=1)) if reduce == "mean" else totals


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).reshape(x.shape)


def _diagonal_scatter(x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    steps = torch.arange(source.shape[-1])
    where = [*[None] * (x.dim() - 2), steps + max(-offset, 0), steps + max(offset, 0)]
    written = aten.index_put(x.movedim((dim1, dim2), (-2, -1)), where, source.to(x.dtype))
    return written.movedim((-2, -1), (dim1, dim2))


def _strided_scatter(
    x: Tensor, source: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> Any:
    if not x.is_contiguous() or x.storage_offset():
        return NotImplemented
    return _put(x, torch.arange(x.numel()).as_strided(size, stride, offset), source)


def _unpool(x: Tensor, indices: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    outer = x.shape[: -len(size)]
    zeros = x.new_zeros(*outer, math.prod(size))
    return zeros.scatter(-1, indices.flatten(len(outer)), x.flatten(len(outer))).reshape(*outer, *size)


def _max_pool_gradient(gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    zeros, indices = x.new_zeros(x.flatten(-2).shape), options[-1]
    return zeros.scatter_add(-1, indices.flatten(-2), gradient.flatten(-2)).reshape(x.shape)


def _nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The k-th row is where the running count first reaches k."""
    if not x.numel() or not x.dim():
        return torch.full([size, x.dim()], fill_value)
    places = torch.searchsorted((x != 0).flatten().cumsum(0), torch.arange(1, size + 1))
    columns = [places // math.prod(x.shape[axis + 1 :]) % x.shape[axis] for axis in range(x.dim())]
    return torch.stack(columns, 1).masked_fill(places[:, None] == x.numel(), fill_value)


DECOMPOSITIONS: Decompositions = {
    **dict.fromkeys((aten.max_unpool2d.default, aten.max_unpool3d.default), _unpool),
    aten.as_strided_scatter.default: _strided_scatter,
    aten.bucketize.Tensor: lambda x, boundaries, **options: _search_sorted(boundaries, x, **options),
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.index_reduce.default: _index_reduce,
    aten.max_pool2d_with_indices_backward.default: _max_pool_gradient,
    aten.nonzero_static.default: _nonzero_static,
    aten.segment_reduce.default: _segment_reduce,
    aten.put.default: _put,
    aten.searchsorted.Tensor: _search_sorted,
    aten._unsafe_index.Tensor: aten.index.Tensor,
    aten._unsafe_index_put.default: aten.index_put.default,
}
