"""Decompositions of histograms, and of the statistics that come from sorting."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pipeline._frontends.pytorch.decompose.checks import require
from pipeline._frontends.pytorch.nodes import Decompositions, aten

Found = tuple[Tensor, Tensor]


def _from_sorted(
    choose: Callable[[Tensor], Tensor], x: Tensor, dim: int = -1, keepdim: bool = False
) -> Found:
    """`choose` takes sorted rows, and gives a column of positions in them."""
    values, indices = torch.atleast_1d(x).movedim(dim, -1).sort(stable=True)
    found = [ordered.gather(-1, choose(values)) for ordered in (values, indices)]
    first, second = (part.movedim(-1, dim) if keepdim and x.dim() else part.squeeze(-1) for part in found)
    return first, second


def _kth(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Found:
    return _from_sorted(lambda rows: torch.full([*rows.shape[:-1], 1], k - 1), x, dim, keepdim)


def _middle(rows: Tensor) -> Tensor:
    """Or the first NaN, which is where the numbers end."""
    numbers = (~rows.isnan()).sum(-1, True)
    return numbers.where(numbers < rows.shape[-1], (rows.shape[-1] - 1) // 2)


def _middle_of_numbers(rows: Tensor) -> Tensor:
    return ((~rows.isnan()).sum(-1, True) - 1).clamp(min=0) >> 1


def _end_of_longest_run(rows: Tensor) -> Tensor:
    steps = torch.arange(rows.shape[-1])
    starts = steps.where(rows != rows.roll(1, -1), 0).cummax(-1).values
    return (steps - starts).argmax(-1, True)


def _of_all(choose: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return _from_sorted(choose, x.flatten())[0] if x.numel() else x.new_full([], torch.nan)


def _span(x: Tensor, given: Sequence[float] | None, margin: float) -> Found:
    """The outer edges of a histogram, which move apart by `margin` where they would be equal."""
    given = given or (None if x.numel() else (0, 1))
    low, high = (x.new_full([], end) for end in given) if given else x.aminmax()
    require(low.isfinite() & high.isfinite(), "the range of a histogram is not finite")
    return low.where(low != high, low - margin), high.where(low != high, high + margin)


def _count(places: Tensor, weights: Tensor, bins: int) -> Tensor:
    """What has the place `bins` is left out."""
    return weights.new_zeros(bins + 1).scatter_add(0, places.flatten(), weights.flatten())[:bins]


def _even_histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if x.itemsize < 4:
        return NotImplemented
    first, last = _span(x, None if low == high and x.numel() else (low, high), 1)
    inside = (x >= first) & (x <= last)
    places = ((x - first) * bins / (last - first)).where(inside, 0).long().clamp(max=bins - 1)
    return _count(places.where(inside, bins), torch.ones_like(x), bins)


def _edges(
    points: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **_: Any
) -> list[Tensor]:
    spans = [_span(points[..., axis], range and range[2 * axis :][:2], 0.5) for axis, _ in enumerate(bins)]
    return [
        torch.linspace(*span, count + 1, dtype=points.dtype) for span, count in zip(spans, bins, strict=True)
    ]


def _histogram(
    points: Tensor, edges: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    """The last dimension holds a point's coordinates. The last bin includes its upper edge."""
    shape, places, inside, volumes = [len(bounds) - 1 for bounds in edges], 0, True, points.new_ones([])
    for x, bounds in zip(points.unbind(-1), edges, strict=True):
        places = places * (len(bounds) - 1) + torch.searchsorted(bounds[1:-1], x, right=True)
        inside = (x >= bounds[0]) & (x <= bounds[-1]) & inside
        volumes = volumes[..., None] * bounds.diff()
    weight = points.new_ones(points.shape[:-1]) if weight is None else weight
    counts = _count(torch.where(inside, places, math.prod(shape)), weight, math.prod(shape)).reshape(shape)
    return counts / counts.sum() / volumes if density else counts


def _line_histogram(
    x: Tensor, bins: Tensor | int = 100, *, range: Sequence[float] | None = None, **options: Any
) -> Found:
    edges = [bins.clone()] if isinstance(bins, Tensor) else _edges(x[..., None], [bins], range=range)
    return _histogram(x[..., None], edges, **options), edges[0]


DECOMPOSITIONS: Decompositions = {
    **dict.fromkeys((aten.histogram.bin_ct, aten.histogram.bins_tensor), _line_histogram),
    aten._histogramdd_bin_edges.default: _edges,
    aten._histogramdd_from_bin_cts.default: lambda points, bins, range=None, **options: _histogram(
        points, _edges(points, bins, range=range), **options
    ),
    aten._histogramdd_from_bin_tensors.default: _histogram,
    aten.histc.default: _even_histogram,
    aten.kthvalue.default: _kth,
    aten.median.default: partial(_of_all, _middle),
    aten.median.dim: partial(_from_sorted, _middle),
    aten.mode.default: partial(_from_sorted, _end_of_longest_run),
    aten.nanmedian.default: partial(_of_all, _middle_of_numbers),
    aten.nanmedian.dim: partial(_from_sorted, _middle_of_numbers),
}
