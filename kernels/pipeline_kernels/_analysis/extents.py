"""Which elements of a tensor a call needs, where sizes have ranges. A kernel computes only those."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from torch_mlir import ir

from pipeline_ir import sizes
from pipeline_ir.attributes import EXTENTS, REDUCED_EXTENT
from pipeline_ir.attributes.declaration import holder_of
from pipeline_ir.attributes.records import Box
from pipeline_ir.ranges import symbols_in
from pipeline_ir.sizes import Dim, Extent
from pipeline_ir.sizes.extent import nested_strides
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.index import ZERO, Atom, Index, Point, flatten, unflatten, variable


class Space:
    """Maps extents through index arithmetic: `index` turns one into variables, and `extent_of` goes back."""

    def __init__(self) -> None:
        self._counts: dict[Atom, Dim] = {}

    def variable(self, size: int, valid: Dim) -> Index:
        index = variable(f"valid{len(self._counts)}", size)
        if index.atom:
            self._counts[index.atom] = valid
        return index

    def index(self, extent: Extent) -> Index:
        return flatten([self.variable(*subaxis) for subaxis in extent.subaxes], extent.padded_shape)

    def point(self, box: Box) -> Point:
        return tuple(map(self.index, box))

    def box_of(self, point: Point, shape: Sequence[int]) -> Box:
        return tuple(map(self.extent_of, point, shape))

    def extent_of(self, index: Index, size: int) -> Extent:
        """The values that an index takes, on an axis of this padded size."""
        if not size:
            return Extent.whole(0)
        strides = nested_strides((abs(factor) for _, factor in index.terms), size)
        return Extent.of(
            (outer // inner, sizes.maximum(self._highest(index // inner % (outer // inner)) + 1, 0))
            for outer, inner in pairwise([size, *strides, 1])
        )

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
        Extent.of(subaxis for extent in box for subaxis in extent.subaxes)
        if all(extent.padded for extent in box)
        else Extent.whole(0)
    )


def whole_runs(extent: Extent, length: int) -> Extent:
    """With the axis cut into runs of `length`, and a last short one left out: the runs that are needed."""
    if extent.padded % length == 0:
        return extent.runs(length)
    return Extent.of([(extent.padded // length, -(-extent.end // length))])


def values_of(counter: Index, point: Point, box: Box) -> Extent:
    """The values of a variable at which a point may lie in a box."""
    size = counter.high + 1
    extent = Extent.whole(size)
    for index, needed in zip(point, box, strict=True):
        positions = unflatten(index, needed.padded_shape) if not needed.is_whole else ()
        for position, (_, valid) in zip(positions, needed.subaxes, strict=False):
            extent &= _under(size, position, counter, valid) or extent
    return extent


def _under(size: int, index: Index, counter: Index, limit: Dim) -> Extent | None:
    """`limited`, for an index that may also be `(loop // a % b) * factor + rest`."""
    (atom, factor), *_ = index.terms or [(None, 0)]
    if atom is None or factor < 0 or (rest := index - (leading := Index(0, [(atom, 1)])) * factor).low < 0:
        return None
    return limited(size, leading, counter, -(-(limit - rest.low) // factor))


def limited(size: int, index: Index, loop: Index, limit: Dim) -> Extent | None:
    """The values of a loop at which `index < limit`, provided that the index is `loop // a % b`."""
    atom, unit = index.atom, 1
    if atom and atom.kind == "remainder":
        atom = atom.of.atom
    if atom and atom.kind == "quotient":
        unit, atom = atom.divisor, atom.of.atom
    count = index.high + 1
    if atom is None or loop == ZERO or atom != loop.atom or size % (unit * count):
        return None
    return Extent.of([(size // (unit * count),) * 2, (count, limit), (unit, unit)])


def is_whole(box: Box) -> bool:
    return all(extent.is_whole for extent in box)


def box_of(value: ir.Value) -> Box:
    """The elements that a call needs of a value in a dispatch."""
    if not EXTENTS.is_on(holder_of(value)):
        return whole_box(shape_of(value))
    function = value.owner.owner if isinstance(value, ir.BlockArgument) else value.owner.parent
    return EXTENTS.of(value, symbols_in(function))


def reduced_extent(reduction: ir.Operation, size: int) -> Extent:
    """The steps that a call needs of a reduction's `size` steps."""
    if not REDUCED_EXTENT.is_on(reduction):
        return Extent.whole(size)
    return REDUCED_EXTENT.of(reduction, symbols_in(reduction.parent))[0]
