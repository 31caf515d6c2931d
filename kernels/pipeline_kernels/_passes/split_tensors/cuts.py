"""Where to cut a dispatch's results, so that each part reads and writes little of the large tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir.attributes import HEADS
from pipeline_ir.layout import round_up
from pipeline_ir.remembering import lazy
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.extents import box_of
from pipeline_kernels._passes.split_tensors.demand import Body, Demand, Wanted
from pipeline_kernels._passes.split_tensors.slices import Slice, halves, volume, whole
from pipeline_kernels._passes.split_tensors.storage import Parts, Storage, Stored, bytes_of, spread

# So many parts of the usual size fit in one allocation, where a dispatch can bind them together.
_PARTS_IN_A_BINDING = 4
# By what factor two halves may read more than their whole: for a cut to be good, and to be of any use.
_GOOD, _USELESS = 1.25, 1.9
_MOST_HALVINGS = 14
# Whole loads of 16 bytes, even of 4-bit weights.
_ALIGNMENT = 32


@dataclass(frozen=True)
class Part:
    """One dispatch's share: a slice of each of some results."""

    body: Body
    wanted: Wanted

    @lazy
    def demand(self) -> Demand:
        return self.body.demand(self.wanted)

    @lazy
    def slices(self) -> list[tuple[ir.Value, Slice]]:
        """All that it reads and writes."""
        reads = ((value, part) for value, parts in self.demand.reads.items() for part in parts)
        return [*reads, *self.wanted.items()]

    def bytes_in(self, values: set[ir.Value]) -> list[int]:
        return [bytes_of(value, volume(part)) for value, part in self.slices if value in values]


class Cut(NamedTuple):
    """Each result is cut in two along an axis of its own."""

    axes: Sequence[int]
    sides: Sequence[Part | Cut]


class _Option(NamedTuple):
    # How many times over the two sides hold what does not fit.
    repeats: float
    axes: list[int]
    sides: list[Part]


def cut_to_fit(
    body: Body, results: Sequence[ir.Value], storage: Storage, stored: Mapping[ir.Value, Stored]
) -> Part | Cut | None:
    """None if no cuts will do. `stored` has where each input lies."""
    large = body.large | set(filter(storage.is_large, results))
    computed = {x for x, y in stored.items() if isinstance(y, Parts) or not producer(y, "arith.constant")}

    def cost(option: _Option) -> tuple[float, int, float]:
        """Cuts that follow those of the inputs spare copies. One by rows is likelier to suit the next op."""
        reads = [(value, read) for side in option.sides for value, read in side.slices if value in computed]
        tensors = sum(spread(stored[value], read) for value, read in reads if value in large)
        return max(option.repeats, _GOOD), tensors, sum(volume(read) for _, read in reads)

    def fitted(part: Part, depth: int) -> Part | Cut | None:
        most = storage.limit // _PARTS_IN_A_BINDING
        misfits = {value for value, x in part.slices if value in large and bytes_of(value, volume(x)) > most}
        if not misfits:
            return part
        options = list(_best_by_axis(part, misfits)) if depth < _MOST_HALVINGS else []
        if not options:
            return part if max(part.bytes_in(misfits)) <= storage.reach else None
        _, axes, sides = min(options, key=cost)
        fitting = []
        for side in sides:
            if (found := fitted(side, depth + 1)) is None:
                return None
            fitting.append(found)
        return Cut(axes, fitting)

    return fitted(Part(body, {result: whole(shape_of(result)) for result in results}), 0)


def _best_by_axis(part: Part, misfits: set[ir.Value]) -> Iterator[_Option]:
    """Along each axis of the first result."""
    (first, own), *_ = part.wanted.items()
    for axis, (positions, extent) in enumerate(zip(own, box_of(first), strict=True)):
        found = []
        for length in _lengths(len(positions), extent.padded // extent.subaxes[0].padded):
            if cut := _halves(part, axis, length):
                repeats = sum(sum(side.bytes_in(misfits)) for side in cut[1]) / sum(part.bytes_in(misfits))
                found += [_Option(repeats, *cut)] if repeats < _USELESS else []
                if repeats <= _GOOD:
                    break
        yield from sorted(found, key=lambda option: option.repeats)[:1]


def _lengths(size: int, row: int) -> list[int]:
    """Near the middle. If the axis is several that were merged, some prime's share ends with a row."""
    shares, rest, factor = [], size, 2
    while rest > 1:
        factor = factor if factor * factor <= rest else rest
        shares += [size // factor * (factor // 2)] if rest % factor == 0 else []
        rest, factor = (rest // factor, factor) if rest % factor == 0 else (rest, factor + 1)
    aligned = round_up(size // 2, row if 1 < row < size else _ALIGNMENT)
    return list(dict.fromkeys([*([aligned] if 0 < aligned <= size * 9 // 16 else []), *shares]))


def _halves(part: Part, axis: int, length: int) -> tuple[list[int], list[Part]] | None:
    """With the first result cut there, and each other one at the same share of whichever axis suits."""
    size = len(next(iter(part.wanted.values()))[axis])
    axes, sides = list[int](), [Part(part.body, {})] * 2
    for value, own in part.wanted.items():
        for along in range(len(own)) if axes else [axis]:
            share, rest = divmod(len(own[along]) * length, size)
            pairs = zip(sides, halves(own, along, share), strict=True)
            grown = [Part(part.body, {**side.wanted, value: half}) for side, half in pairs]
            if (
                not rest
                and _is_share(grown[0], part, length, size)
                and _is_share(grown[1], part, size - length, size)
            ):
                axes, sides = [*axes, along], grown
                break
        else:
            return None
    return axes, sides


def _is_share(side: Part, part: Part, length: int, size: int) -> bool:
    """Whether a side computes just its share of each anchor, and keeps together the heads that share keys."""
    for op, (work, *_) in side.demand.work.items():
        if op in part.body.anchors and volume(work) * size != volume(part.demand.work[op][0]) * length:
            return False
        if (heads := HEADS.get(op)) and (work[0].start % heads or work[0].stop % heads):
            return False
    return True
