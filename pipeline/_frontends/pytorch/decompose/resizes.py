"""`interpolate`, as the ops that have lowerings. PyTorch's own decompositions differ from its kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from pipeline._frontends.pytorch.nodes import Decompositions, aten

_LOWERED = (
    *("upsample_bilinear2d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "_upsample_lanczos2d_aa"),
)
_NEAREST = [
    f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)
]
# Up to this sum of its height and width, an image is resized by a kernel that takes shortcuts.
_SMALL_IMAGE = 128


def _with_both(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The overload with a size or factors, as the one with both."""

    def decomposition(x: Tensor, size: Sequence[int] | None, *options: Any) -> Tensor:
        *corners, factors = options
        size = size or [
            length * int(factor) if factor == int(factor) else torch.sym_int(length * factor)
            for length, factor in zip(x.shape[2:], factors, strict=True)
        ]
        return op(x, size, *corners, *factors or ())

    return decomposition


def _linear(x: Tensor, size: Sequence[int], corners: bool, scale: float | None = None) -> Tensor:
    return aten.upsample_bilinear2d.default(x[:, :, None], [1, *size], corners, None, scale)[:, :, 0]


def _trilinear(x: Tensor, size: Sequence[int], corners: bool, *scales: float | None) -> Tensor:
    """Each plane, and then the depth."""
    deep, high, wide = (*scales, None, None, None)[:3]
    planes = x.to(torch.promote_types(x.dtype, torch.float32)).flatten(1, 2)
    planes = aten.upsample_bilinear2d.default(planes, size[1:], corners, high, wide)
    area = size[1] * size[2]
    columns = planes.reshape(*x.shape[:3], area)
    columns = aten.upsample_bilinear2d.default(columns, [size[0], area], corners, deep, None)
    return columns.reshape(*x.shape[:2], *size).to(x.dtype)


def _nearest(op: Any, x: Tensor, size: Sequence[int], *scales: float | None) -> Tensor:
    if all(scale is None or scale == int(scale) for scale in scales):
        return decomposition_table[op](x, size, *scales)
    is_exact, pixels = "exact" in op.name(), list[Tensor]()
    for old, new, scale in zip(x.shape[2:], size, (*scales, None, None), strict=False):
        at = torch.arange(new)
        pixel = ((at + 0.5 * is_exact) * (1 / scale if scale else old / new)).long().clamp(max=old - 1)
        if len(size) == 2 and not is_exact:
            # The shortcuts: where the length stays or doubles, the scale is ignored.
            length, is_small = at.new_full([], new), at.new_full([], sum(size)) <= _SMALL_IMAGE
            pixel = at.where(
                is_small & (length == old), (at // 2).where(is_small & (length == 2 * old), pixel)
            )
        pixels = [*(earlier[..., None] for earlier in pixels), pixel]
    return aten.index.Tensor(x, [None, None, *pixels])


_OURS: Decompositions = {
    **{getattr(aten, name): partial(_nearest, getattr(aten, name).default) for name in _NEAREST},
    aten.upsample_linear1d: _linear,
    aten.upsample_trilinear3d: _trilinear,
}
DECOMPOSITIONS: Decompositions = {
    **{getattr(aten, name).vec: _with_both(getattr(aten, name).default) for name in _LOWERED},
    **{packet.vec: _with_both(body) for packet, body in _OURS.items()},
    **{packet.default: body for packet, body in _OURS.items()},
}
