"""Decompositions of the ATen ops for which PyTorch has none, or one that is slow or gives other numbers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional

from pipeline._frontends.pytorch.nodes import Decompositions, aten

_MOST_HOPS = 32


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if x.dim() and any(isinstance(number, torch.SymInt) for number in (x.shape[dim], shift)):
            x = x.index_select(dim, (torch.arange(size := x.shape[dim]) - shift) % torch.sym_max(size, 1))
        elif 0 not in x.shape and (cut := -shift % x.shape[dim]):
            x = torch.cat([x.narrow(dim, cut, x.shape[dim] - cut), x.narrow(dim, 0, cut)], dim)
    return x.clone()


def _distances(a: Tensor, b: Tensor, p: float, _: int | None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


def _pair_distances(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, dim=-1)


def _trilinear(*arguments: Any) -> Tensor:
    """Each factor gains some dimensions of size one, and their product is summed over others."""
    factors, added, summed = list(arguments[:3]), arguments[3:6], arguments[6]
    for at, dims in enumerate(added):
        for dim in sorted(given % (factors[at].dim() + len(dims)) for given in dims):
            factors[at] = factors[at].unsqueeze(dim)
    dtype = factors[0].dtype
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    return (factors[0].to(wide) * factors[1] * factors[2]).sum(summed).to(dtype)


def _sum_of_products(x: Tensor, a: Tensor, b: Tensor, **scales: float) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales)


def _filled(
    x: Tensor, value: Any, size: Sequence[int] | None = None, dtype: torch.dtype | None = None, **_: Any
) -> Tensor:
    return torch.full(x.shape if size is None else size, value, dtype=dtype or x.dtype)


def _spaced(op: Any) -> Callable[..., Any]:
    """Integers are truncated from f64, where the last bit counts. Only a known, linear range is made."""

    def decomposition(
        start: Any, end: Any, steps: int, *base: float, dtype: torch.dtype | None = None, **options: Any
    ) -> Any:
        if dtype is None or dtype.is_floating_point or dtype.is_complex:
            return decomposition_table[op](start, end, steps, *base, dtype=dtype, **options)
        if op is not aten.linspace.default:
            return NotImplemented
        start, end, at = int(start), int(end), torch.arange(steps, dtype=torch.float64)
        step = (end - start) / max(steps - 1, 1)
        return (start + step * at).where(at < max(steps // 2, 1), end - step * (steps - 1 - at)).to(dtype)

    return decomposition


def _round(x: Tensor, *, decimals: int) -> Tensor:
    wide, power = x.to(torch.promote_types(x.dtype, torch.float32)), 10.0 ** abs(decimals)
    return ((wide * power).round() / power if decimals >= 0 else (wide / power).round() * power).to(x.dtype)


def _overlap_add(frames: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    """The sum in `istft`, as shifted copies. PyTorch scatters, which is slow and ignores a call's size."""
    hops = -(-size // step)
    if not shape or hops > _MOST_HOPS:
        return decomposition_table[aten.unfold_backward.default](frames, shape, dim, size, step)
    dim %= len(shape)
    pieces = functional.pad(frames.movedim(dim, -2), [0, hops * step - size]).split(step, -1)
    shifted = [functional.pad(piece, [0, 0, hop, hops - 1 - hop]) for hop, piece in enumerate(pieces)]
    line = functools.reduce(torch.add, shifted[::-1]).flatten(-2)
    return functional.pad(line, [0, shape[dim] - line.shape[-1]]).movedim(-1, dim)


_VIEWS = (("detach", "default"), ("select", "int"), ("slice", "Tensor"), ("split", "Tensor"))
_RANGES = [
    getattr(packet, overload)
    for packet in (aten.linspace, aten.logspace)
    for overload in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
]


def _converting_copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    """PyTorch drops a copy that fills a whole buffer, even one that converts or broadcasts."""
    if (destination.shape, destination.dtype) == (source.shape, source.dtype):
        return NotImplemented
    source = source.reshape(source.shape[max(source.dim() - destination.dim(), 0) :])
    return aten.copy(destination, source.expand(destination.shape).to(destination.dtype))


DECOMPOSITIONS: Decompositions = {
    **{op: _spaced(op) for op in _RANGES},
    **dict.fromkeys((aten.__lshift__.Tensor, aten.__lshift__.Scalar), torch.bitwise_left_shift),
    **dict.fromkeys((aten.__rshift__.Tensor, aten.__rshift__.Scalar), torch.bitwise_right_shift),
    **{
        getattr(getattr(aten, f"{name}_copy"), overload): getattr(getattr(aten, name), overload)
        for name, overload in _VIEWS
    },
    aten._convolution.default: lambda *arguments: torch.convolution(*arguments[:9]),
    aten._reshape_alias_copy.default: lambda x, size, _: x.reshape(size),
    aten.conv_tbc.default: lambda x, weight, bias, pad=0: functional.conv1d(
        x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad
    ).permute(2, 0, 1),
    aten._cdist_forward.default: _distances,
    aten._neg_view.default: torch.neg,
    aten._pdist_forward.default: _pair_distances,
    aten._trilinear.default: _trilinear,
    aten.addbmm.default: _sum_of_products,
    aten.copy.default: _converting_copy,
    aten.empty_like.default: lambda x, **options: _filled(x, 0, **options),
    aten.empty_strided.default: lambda size, _, dtype=None, **__: torch.empty(size, dtype=dtype),
    aten.fill.Scalar: _filled,
    aten.floor_divide.default: lambda x, y: torch.div(x, y, rounding_mode="floor"),
    aten.full_like.default: _filled,
    aten.hardtanh.default: lambda x, low=-1, high=1: x.clamp(low, high).to(x.dtype),
    aten.lift_fresh_copy.default: torch.clone,
    aten.polar.default: lambda size, angle: torch.complex(size * angle.cos(), size * angle.sin()),
    aten.roll.default: _roll,
    aten.round.decimals: _round,
    aten.scalar_tensor.default: lambda value, dtype=None, **_: torch.full(
        [], value, dtype=dtype or torch.float32
    ),
    aten.unfold_backward.default: _overlap_add,
}
