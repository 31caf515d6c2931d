"""The window that a depthwise convolution slides over one channel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.index import Index, variables
from pipeline_kernels._analysis.ops import Generic

# A longer sum needs the care that a reduction takes over its roundings.
_MOST_TAPS = 1024


@dataclass(frozen=True)
class Window:
    """A contraction's rows are `[image, y, x]`, and its steps are taps. Axes before `y` count as images."""

    height: int
    width: int
    taps: int
    # How many consecutive taps lie along `x`.
    span: int

    @staticmethod
    def of(left: ir.Value) -> Window | None:
        """None unless each axis that an operand's steps run along also moves with its rows."""
        _, row, group, step = loops = variables("window", shape_of(left))
        _, rows, groups, depth = shape_of(left)
        if (
            not (generic := Generic.producing(left))
            or not generic.first_output
            or groups * depth > _MOST_TAPS
        ):
            return None
        point = generic.point_of(0, loops)
        sliding = [index for index in point if index.depends_on(group, step)]
        if not sliding or not all(index.depends_on(row) for index in sliding):
            return None
        width, *outer = sorted({rows, *(n for index in point for n in _divisors(index, row))})
        area = outer[0] if outer and len(sliding) > 1 else width
        span = min([depth, *(n for index in sliding for n in _divisors(index, step))])
        is_regular = rows % area == area % width == depth % span == 0
        return Window(area // width, width, groups * depth, span) if is_regular else None


def line_width(left: ir.Value) -> int:
    """How many consecutive rows of a convolution's operand lie on one line of its image."""
    _, row, *_ = loops = variables("window", shape_of(left))
    generic = Generic(left.owner.operation)
    point = generic.point_of(0, loops) if generic.first_output else ()
    return min([row.high + 1, *(n for index in point for n in _divisors(index, row))])


def _divisors(index: Index, variable: Index) -> Iterator[int]:
    """By which an index cuts a variable into digits."""
    for atom, _ in index.terms:
        if atom.kind in ("quotient", "remainder") and atom.of == variable:
            yield atom.divisor
        elif atom.kind != "variable":
            yield from _divisors(atom.of, variable)
