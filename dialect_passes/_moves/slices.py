"""The positions along one dimension that a slice takes, or that a pad or a cat puts its input at."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.sizes import Dim, is_at_most
from pipeline_ir.sizes.dynamic import mixed_list, sizes_of, type_shape
from pipeline_ir.tensors import cast, extract_slice


@dataclass(frozen=True)
class AxisSlice:
    start: Dim
    size: Dim
    step: Dim = 1

    @property
    def positions(self) -> range | None:
        """None where they are known only at run time, or run backwards."""
        if isinstance(self.start, int) and isinstance(self.size, int) and isinstance(self.step, int):
            return range(self.start, self.start + self.size * self.step, self.step) if self.step > 0 else None
        return None

    def covers(self, size: Dim) -> bool:
        """Whether it is all of a dimension of that size, in order."""
        return self.start == 0 and self.size == size and (self.step == 1 or size == 1)

    def within(self, outer: AxisSlice) -> AxisSlice | None:
        """Its intersection with a contiguous slice, relative to that. None if that depends on the sizes."""
        if (mine := self.positions) is not None and (theirs := outer.positions) is not None:
            inside = mine[bisect_left(mine, theirs.start) : bisect_left(mine, theirs.stop)]
            return AxisSlice(inside.start - theirs.start, len(inside), inside.step)
        if not is_at_most(1, self.step):
            return None
        stop, outer_stop = self.start + (self.size - 1) * self.step + 1, outer.start + outer.size
        if is_at_most(outer.start, self.start) and is_at_most(stop, outer_stop):
            return AxisSlice(self.start - outer.start, self.size, self.step)
        if is_at_most(stop, outer.start) or is_at_most(outer_stop, self.start):
            return AxisSlice(0, 0)
        starts = _ordered(self.start, outer.start)
        stops = _ordered(stop, outer_stop)
        if self.step != 1 or starts is None or stops is None or not is_at_most(starts[1], stops[0]):
            return None
        return AxisSlice(starts[1] - outer.start, stops[0] - starts[1])


def slice_spans(op: ir.Operation) -> list[AxisSlice]:
    """What `tensor.extract_slice` or `tensor.insert_slice` covers along each dimension."""
    lists = enumerate(("offsets", "sizes", "strides"), 1 if op.name == "tensor.extract_slice" else 2)
    return list(map(AxisSlice, *(mixed_list(op, f"static_{name}", segment) for segment, name in lists)))


def covers_all(spans: Sequence[AxisSlice], tensor: ir.Value) -> bool:
    return all(span.covers(size) for span, size in zip(spans, sizes_of(tensor), strict=True))


def take(value: ir.Value, spans: Sequence[AxisSlice]) -> ir.Value:
    """A slice of the same rank, or the value itself if that is all of it."""
    sizes = [span.size for span in spans]
    if covers_all(spans, value):
        return cast(value, type_shape(sizes))
    return extract_slice(value, [span.start for span in spans], sizes, [span.step for span in spans])


def _ordered(first: Dim, second: Dim) -> tuple[Dim, Dim] | None:
    return (
        (first, second)
        if is_at_most(first, second)
        else (second, first)
        if is_at_most(second, first)
        else None
    )
