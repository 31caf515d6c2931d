"""The primitives in which PyTorch writes many of its decompositions, as ATen ops."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pipeline._frontends.aten import POINTWISE
from pipeline._frontends.pytorch.nodes import Decompositions, aten

prims = torch.ops.prims


def _broadcast(x: Tensor, shape: Sequence[int], dimensions: Sequence[int]) -> Tensor:
    sizes = dict(zip(dimensions, x.shape, strict=True))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]).expand(shape)


def _product(x: Tensor, dims: Sequence[int], **_: Any) -> Tensor:
    for dim in sorted(dims, reverse=True):
        x = x.prod(dim, dtype=x.dtype)
    return x


def _iota(length: int, *, start: int, step: int, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.arange(start, start + length * step, step, dtype=dtype)


DECOMPOSITIONS: Decompositions = {
    **{getattr(prims, name).default: getattr(aten, name) for name in POINTWISE if hasattr(prims, name)},
    prims.amax.default: lambda x, dims, **_: x.amax(dims) if dims else x.clone(),
    prims.amin.default: lambda x, dims, **_: x.amin(dims) if dims else x.clone(),
    prims.broadcast_in_dim.default: _broadcast,
    prims.cat.default: torch.cat,
    prims.clone.default: lambda x, **_: x.clone(),
    prims.collapse_view.default: torch.flatten,
    prims.convert_element_type.default: lambda x, dtype: x.to(dtype, copy=True),
    prims.div.default: lambda a, b: aten.div(
        a, b, rounding_mode=None if torch.result_type(a, b).is_floating_point else "trunc"
    ),
    prims.fill.default: torch.full_like,
    prims.isfinite.default: lambda x: (x - x) == 0,
    prims.reshape.default: torch.reshape,
    prims.iota.default: _iota,
    prims.prod.default: _product,
    prims.rev.default: torch.flip,
    prims.split_dim.default: lambda x, dim, outer: x.unflatten(dim, (outer, x.shape[dim] // outer)),
    prims.squeeze.default: torch.squeeze,
    prims.sum.default: lambda x, dims, **_: x.sum(dims, dtype=x.dtype) if dims else x.clone(),
    prims.transpose.default: torch.permute,
    prims.view_of.default: aten.alias.default,
}
