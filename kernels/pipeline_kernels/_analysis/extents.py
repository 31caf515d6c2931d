"""Which elements of a tensor a call needs, where sizes have ranges. A kernel computes only those."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from torch_mlir import ir

from pipeline_ir import sizes
from pipeline_ir.dtypes import Array
from pipeline_ir.remembering import remembered
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.ranges import Symbols, parse_size, size_text, symbols_in
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.index import ZERO, Atom, Index, Point, flatten, unflatten, variable

# On an op of a dispatch: the `Box` of each result. On the dispatch: those of its arguments, then its results.
LIVE = "pipeline.live"
# On a reduction: the `Extent` of its reduced loops, counted as one, outside which a step changes nothing.
STEPS = "pipeline.steps"


@dataclass(frozen=True)
class Extent:
    """Some of an axis's indices: those whose every digit is under its live count. The outermost is first."""

    # Each digit's radix, and its live count.
    subaxes: tuple[tuple[int, Dim], ...]

    @staticmethod
    def of(digits: Iterable[tuple[int, Dim]]) -> Extent:
        joined: list[tuple[int, Dim]] = [(1, 1)]
        for radix, valid in digits:
            valid = sizes.maximum(sizes.minimum(valid, radix), 0)
            outer, count = joined[-1]
            if valid == radix or count == 1:
                joined[-1] = outer * radix, count * valid
            else:
                joined.append((radix, valid))
        return Extent(tuple(joined))

    @staticmethod
    def whole(size: int) -> Extent:
        return Extent(((size, size),))

    @cached_property
    def padded(self) -> int:
        return math.prod(radix for radix, _ in self.subaxes)

    @cached_property
    def valid(self) -> Dim:
        return math.prod(valid for _, valid in self.subaxes)

    @property
    def is_whole(self) -> bool:
        return self.valid == self.padded

    @property
    def is_prefix(self) -> bool:
        return len(self.subaxes) == 1

    @property
    def end(self) -> Dim:
        """One past its last index."""
        return self.regrouped(()).valid

    @property
    def units(self) -> tuple[int, ...]:
        """The steps of all but its innermost digit."""
        radices = [radix for radix, _ in self.subaxes]
        return tuple(math.prod(radices[n:]) for n in reversed(range(1, len(radices))))

    def regrouped(self, units: Sequence[int]) -> Extent:
        """At least the same indices, in digits with these steps. They are left as they come."""
        space = Space()
        return Extent(tuple(space.digits_of(space.index(self), self.padded, units)))

    def runs(self, length: int) -> Extent:
        """The runs of so many indices that hold any of these."""
        if self.is_whole:
            return Extent.whole(-(-self.padded // length))
        space = Space()
        return space.extent_of(space.index(self) // length, -(-self.padded // length))

    def within_runs(self, length: int) -> Extent:
        space = Space()
        return space.extent_of(space.index(self) % length, length)

    def __or__(self, other: Extent) -> Extent:
        return _combined(self, other, sizes.maximum)

    def __and__(self, other: Extent) -> Extent:
        return _combined(self, other, sizes.minimum)

    def under(self, guard: Extent) -> Extent:
        """What is left where a guard holds. Its counts are the true sizes, so they serve in any doubt."""
        if guard.is_whole:
            return self
        pairs = zip(self.regrouped(guard.units).subaxes, guard.subaxes, strict=True)
        return Extent.of(
            (radix, own if sizes.most(own - valid) <= 0 else valid) for (_, own), (radix, valid) in pairs
        )

    def at(self, values: tuple[int, ...]) -> Extent:
        return Extent.of((radix, sizes.evaluate(valid, values)) for radix, valid in self.subaxes)

    def as_array(self) -> Array:
        """Whether each index is among them, for an extent of fixed counts."""
        flags = np.zeros([radix for radix, _ in self.subaxes], bool)
        flags[tuple(slice(valid) for _, valid in self.subaxes)] = True
        return flags.reshape(-1)


Box = tuple[Extent, ...]


@lru_cache(maxsize=1024)
def _combined(first: Extent, second: Extent, pick: Callable[[Dim, Dim], Dim]) -> Extent:
    """It may hold more indices than it has to."""
    if first == second:
        return first
    units = _chain(sorted({*first.units, *second.units}), first.padded)
    pairs = zip(first.regrouped(units).subaxes, second.regrouped(units).subaxes, strict=True)
    return Extent.of((radix, pick(x, y)) for (radix, x), (_, y) in pairs)


def _chain(candidates: Iterable[int], size: int) -> list[int]:
    """Those that can be the steps of digits together, from the smallest on."""
    units = [1]
    for unit in candidates:
        if units[-1] < unit < size and unit % units[-1] == size % unit == 0:
            units.append(unit)
    return units[1:]


class Space:
    """Variables that run up to live counts, and how far any index of them reaches."""

    def __init__(self) -> None:
        self._counts: dict[Atom, Dim] = {}

    def variable(self, size: int, valid: Dim) -> Index:
        index = variable(f"live{len(self._counts)}", size)
        if index.atom:
            self._counts[index.atom] = valid
        return index

    def index(self, extent: Extent) -> Index:
        return flatten([self.variable(*digit) for digit in extent.subaxes], [x for x, _ in extent.subaxes])

    def point(self, box: Box) -> Point:
        return tuple(map(self.index, box))

    def box_of(self, point: Point, shape: Sequence[int]) -> Box:
        return tuple(map(self.extent_of, point, shape))

    def extent_of(self, index: Index, size: int) -> Extent:
        units = _chain(sorted(abs(factor) for _, factor in index.terms), size)
        return Extent.of(self.digits_of(index, size, units)) if size else Extent.whole(0)

    def digits_of(self, index: Index, size: int, units: Sequence[int]) -> list[tuple[int, Dim]]:
        digits = [
            (outer // unit, index // unit % (outer // unit)) for unit, outer in pairwise([1, *units, size])
        ]
        return [(radix, sizes.maximum(self._highest(x) + 1, 0)) for radix, x in reversed(digits)]

    def _highest(self, index: Index) -> Dim:
        terms = (self._highest_of(atom) * n if n > 0 else atom.low * n for atom, n in index.terms)
        return sizes.minimum(sum(terms, index.constant), index.high)

    def _highest_of(self, atom: Atom) -> Dim:
        match atom.kind:
            case "variable":
                return self._counts.get(atom, atom.high + 1) - 1
            case "quotient":
                return self._highest(atom.of) // atom.divisor
            case "remainder" if atom.of.low < 0:
                return atom.high
            case "remainder":
                return sizes.minimum(self._highest(atom.of), atom.high)
        return sizes.minimum(sizes.maximum(self._highest(atom.of), atom.low), atom.high)


def whole_box(shape: Sequence[int]) -> Box:
    return tuple(map(Extent.whole, shape))


def union(first: Box, second: Box) -> Box:
    return tuple(x | y for x, y in zip(first, second, strict=True))


def flattened(box: Box) -> Extent:
    """The axes, counted as one."""
    return (
        Extent.of(digit for extent in box for digit in extent.subaxes)
        if all(x.padded for x in box)
        else Extent.whole(0)
    )


def whole_runs(extent: Extent, length: int) -> Extent:
    """Of the runs that the axis has room for in full, those that are needed."""
    if extent.padded % length == 0:
        return extent.runs(length)
    return Extent.of([(extent.padded // length, -(-extent.end // length))])


def values_of(counter: Index, point: Point, box: Box) -> Extent:
    """The values of a variable at which a point may lie in a box."""
    size = counter.high + 1
    extent = Extent.whole(size)
    for index, needed in zip(point, box, strict=True):
        digits = unflatten(index, [radix for radix, _ in needed.subaxes]) if not needed.is_whole else ()
        for digit, (_, valid) in zip(digits, needed.subaxes, strict=False):
            extent &= _under(size, digit, counter, valid) or extent
    return extent


def _under(size: int, index: Index, counter: Index, limit: Dim) -> Extent | None:
    """`limited`, also where the digit is the leading term of a sum."""
    (atom, factor), *_ = index.terms or [(None, 0)]
    if atom is None or factor < 0 or (rest := index - (leading := Index(0, [(atom, 1)])) * factor).low < 0:
        return None
    return limited(size, leading, counter, -(-(limit - rest.low) // factor))


def limited(size: int, index: Index, loop: Index, limit: Dim) -> Extent | None:
    """The values of a loop at which `index < limit`, provided that the index is one of the loop's digits."""
    atom, unit = index.atom, 1
    if atom and atom.kind == "remainder":
        atom = atom.of.atom
    if atom and atom.kind == "quotient":
        unit, atom = atom.divisor, atom.of.atom
    radix = index.high + 1
    if atom is None or loop == ZERO or atom != loop.atom or size % (unit * radix):
        return None
    return Extent.of([(size // (unit * radix),) * 2, (radix, limit), (unit, unit)])


def set_boxes(op: ir.Operation, boxes: Sequence[Box], name: str = LIVE) -> None:
    def text(extent: Extent) -> ir.Attribute:
        return ir.StringAttr.get(
            "; ".join(f"{size_text(valid)} of {radix}" for radix, valid in extent.subaxes)
        )

    if not all(extent.is_whole for box in boxes for extent in box):
        op.attributes[name] = ir.ArrayAttr.get([ir.ArrayAttr.get(list(map(text, box))) for box in boxes])


def boxes_of(op: ir.Operation, name: str = LIVE) -> list[Box]:
    """None where all is needed."""
    if name not in op.attributes:
        return []
    return parse_boxes(op.attributes[name], symbols_in(op if op.name == "func.func" else op.parent))


@remembered
def parse_boxes(attribute: ir.Attribute, symbols: Symbols) -> list[Box]:
    return [tuple(_parse(each.value, symbols) for each in box) for box in attribute]


def box_of(value: ir.Value) -> Box:
    """For a value in a dispatch."""
    is_argument = isinstance(value, ir.BlockArgument)
    boxes = boxes_of(value.owner.owner.operation if is_argument else value.owner.operation)
    return (
        boxes[value.arg_number if is_argument else value.result_number]
        if boxes
        else whole_box(shape_of(value))
    )


def steps_of(reduction: ir.Operation, size: int) -> Extent:
    return next((extent for (extent,) in boxes_of(reduction, STEPS)), Extent.whole(size))


@lru_cache(maxsize=1024)
def _parse(text: str, symbols: Symbols) -> Extent:
    digits = (each.split(" of ") for each in text.split("; "))
    return Extent(tuple((int(radix), parse_size(valid, symbols)) for valid, radix in digits))
