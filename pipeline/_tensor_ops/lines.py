"""What scans, sorts and accumulating scatters share. A *line* is the elements along one axis.

Positions are unsigned.
"""

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from pipeline._tensor_ops.loops import for_loop, tabulate
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import build
from pipeline_ir.ranges import size_value
from pipeline_ir.sizes import most

Combine = Callable[[Scalar, Scalar], Scalar]
# The same for an element of each of several tensors.
CombineAll = Callable[[Sequence[Scalar], Sequence[Scalar]], Sequence[Scalar]]
Point = Sequence[Scalar]

_LONGEST_LINE = 1 << 30


def combiner(combine: str | Combine) -> Combine:
    """A string is one of `Scalar.binary`'s ops."""
    return (lambda left, right: left.binary(combine, right)) if isinstance(combine, str) else combine


def as_position(number: Scalar | int) -> Scalar:
    return Scalar(build.to_index(number.value) if isinstance(number, Scalar) else size_value(number), True)


def stored_position(word: Scalar) -> Scalar:
    """From an i32. The bound, which no line reaches, lets a kernel compute with it in one word."""
    return as_position(word).binary("min", _LONGEST_LINE)


def per_point(shape: Sequence[int], dtype: npt.DTypeLike, element: Callable[[Point], Scalar]) -> Tensor:
    return tabulate(shape, dtype, lambda *at: element(list(map(as_position, at))))


def on_line(x: Tensor, at: Point, axis: int, position: Scalar) -> Scalar:
    """An element of the line through `at`. Any other axis of size 1 broadcasts."""
    point = [as_position(0) if size == 1 else own for own, size in zip(at, x.shape, strict=True)]
    point[axis] = position
    return x.unchecked_at(*point)


def binary_search(low: Scalar, high: Scalar, longest: int, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """The first position from `low` that is not before the goal, or else `high`.

    `longest` bounds `high - low`. `is_before` may be asked about `high` too, and that answer is ignored.
    """

    def halve(_: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
        middle = (low + high).binary("shr", 1)
        passed = low.compare("lt", high) & is_before(stored_position(middle))
        return [(middle + 1).where(passed, low), high.where(passed, middle)]

    ends = [end.to(np.uint32) for end in (low, high)]
    return stored_position(for_loop(as_position(0), as_position(longest.bit_length()), ends, halve)[0])


def first_above(ascending: Tensor, line: Point, number: Scalar) -> Scalar:
    """Along the last axis: the position of the first element above the number, or else of the last."""
    last = ascending.shape[-1] - 1

    def is_passed(position: Scalar) -> Scalar:
        return ascending.unchecked_at(*line, position.binary("min", last)).compare("le", number)

    return binary_search(as_position(0), as_position(last), most(last), is_passed).binary("min", last)
