"""Tensors that share their scales: those that moves connect, and the inputs of one layer.

So no code changes on its way through a cat, a max pool or a reshape, and the casts around those cancel.
A group's channels are numbered along one axis, on which each tensor has its place:

    a | 0 1 2 |   b | 3 4 |   cat(a, b) | 0 1 2 3 4 |
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch_mlir import ir

from dialect_passes._quantizer.static.steps import Read
from pipeline_ir.values import shape_of


class Place(NamedTuple):
    """A tensor's axis of channels, and the group's number for the first."""

    axis: int
    start: int


@dataclass(frozen=True)
class Group:
    values: list[ir.Value]
    # Empty unless all have their channels in line.
    places: dict[ir.Value, Place]

    @property
    def width(self) -> int:
        return max(self.channels(value).stop for value in self.values)

    def channels(self, value: ir.Value) -> slice:
        if not self.places:
            return slice(0, 1)
        axis, start = self.places[value]
        return slice(start, start + shape_of(value)[axis])


def find_groups(
    axes: Mapping[ir.Value, int | None], moves: Iterable[tuple[Read, ir.Value]]
) -> Iterator[Group]:
    """`axes` has the tensors to group, each with the axis along which its scales may vary."""
    neighbours: dict[ir.Value, list[Read]] = defaultdict(list)
    for read, result in moves:
        neighbours[result].append(_reversed(read, read.value))
        neighbours[read.value].append(Read(result, read.access, read.axes, shift=read.shift))
    grouped: set[ir.Value] = set()
    for first, axis in axes.items():
        if first not in grouped:
            places, is_in_line = _spread(first, None if axis is None else Place(axis, 0), neighbours)
            values = [value for value in places if value in axes]
            grouped.update(values)
            known = {
                value: place
                for value in values
                if (place := places[value]) and place.axis == axes[value] and shape_of(value)[place.axis] > 0
            }
            if not is_in_line or len(known) < len(values):
                known = {}
            least = min((place.start for place in known.values()), default=0)
            yield Group(values, {value: Place(x.axis, x.start - least) for value, x in known.items()})


def _reversed(read: Read, to: ir.Value) -> Read:
    shift = read.shift and (read.axes[read.shift[0]], -read.shift[1])
    return Read(to, read.access, {axis: source for source, axis in read.axes.items()}, shift=shift)


def _spread(
    first: ir.Value, place: Place | None, neighbours: Mapping[ir.Value, list[Read]]
) -> tuple[dict[ir.Value, Place | None], bool]:
    """The places of all that is connected, and whether every way to a tensor gives it the same."""
    places, pending, is_in_line = {first: place}, [first], True
    while pending:
        place = places[value := pending.pop()]
        for link in neighbours.get(value, ()):
            moved = None
            if place and place.axis in link.axes:
                shift = link.shift[1] if link.shift and link.shift[0] == place.axis else 0
                moved = Place(link.axes[place.axis], place.start - shift)
            if link.value not in places:
                places[link.value] = moved
                pending.append(link.value)
            is_in_line &= places[link.value] == moved
    return places, is_in_line
