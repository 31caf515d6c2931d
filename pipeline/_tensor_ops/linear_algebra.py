"""Factorizations and solvers for matrices in the last two axes, as loops with a step for each column."""

from collections.abc import Callable

import numpy as np

from pipeline._tensor_ops.clamped import window_at
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.lines import Point, as_position, per_point
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import flip, reshape
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.reductions import position_of
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir.sizes import minimum, most

# From the batch, the step, a row and a column: the matrix's next element there.
_Update = Callable[[Point, Scalar, Scalar, Scalar], Scalar]


def cholesky(a: Tensor) -> Tensor:
    """The lower factor, from the lower triangle. The upper one stays. A failure leaves NaN."""

    def step(number: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        read = carried[0].unchecked_at

        def update(batch: Point, k: Scalar, row: Scalar, column: Scalar) -> Scalar:
            pivot, own = read(*batch, k, k), read(*batch, row, column)
            root = pivot.where(pivot.compare("gt", 0), np.nan).apply("math.sqrt")
            left, above = read(*batch, row, k) / root, read(*batch, column, k) / root
            changed = left.where(column.compare("eq", k), own - left * above)
            return changed.where(column.compare("ge", k) & row.compare("ge", column), own)

        return [_updated(carried[0], number, update)], []

    return repeat(a.shape[-1], [a], step, "cholesky")[0][0]


def solve_triangular(a: Tensor, b: Tensor, *, lower: bool, unit_diagonal: bool) -> Tensor:
    """The `x` of `a @ x = b`. Only one triangle of `a` is read."""
    if not lower:
        x = solve_triangular(flip(a, [-2, -1]), flip(b, [-2]), lower=True, unit_diagonal=unit_diagonal)
        return flip(x, [-2])

    def step(number: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        read = carried[0].unchecked_at

        def update(batch: Point, k: Scalar, row: Scalar, column: Scalar) -> Scalar:
            own, solved = read(*batch, row, column), read(*batch, k, column)
            solved = solved if unit_diagonal else solved / a.unchecked_at(*batch, k, k)
            reduced = (own - a.unchecked_at(*batch, row, k) * solved).where(row.compare("gt", k), own)
            return solved.where(row.compare("eq", k), reduced)

        return [_updated(carried[0], number, update)], []

    return repeat(a.shape[-1], [b], step, "solve")[0][0]


def lower_upper(a: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors in one matrix, and the row that each step swaps with its own, as int32."""
    *batch_shape, rows, columns = a.shape
    count = minimum(rows, columns)

    def candidate(element: Scalar, row: Scalar, k: Scalar) -> Scalar:
        return absolute(element).where(row.compare("ge", k), -1)

    def step(number: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        matrix, swaps = carried
        current = reshape(window_at(matrix, {a.rank - 1: number}, [*a.shape[:-1], 1]), a.shape[:-1])
        sizes = elementwise(candidate, current, positions(rows, 0, 1, np.int32), number)
        largest = position_of("max", sizes, a.rank - 2)

        def update(batch: Point, k: Scalar, row: Scalar, column: Scalar) -> Scalar:
            other = as_position(largest.unchecked_at(*batch, as_position(0))).binary("min", most(rows) - 1)
            source = other.where(row.compare("eq", k), k.where(row.compare("eq", other), row))
            own, pivot = matrix.unchecked_at(*batch, source, column), matrix.unchecked_at(*batch, other, k)
            factor = matrix.unchecked_at(*batch, source, k) / pivot.where(pivot.compare("ne", 0), 1)
            rest = own - factor * matrix.unchecked_at(*batch, other, column)
            changed = factor.where(column.compare("eq", k), rest)
            return changed.where(row.compare("gt", k) & column.compare("ge", k), own)

        def recorded(old: Scalar, new: Scalar, place: Scalar, k: Scalar) -> Scalar:
            return new.where(place.compare("eq", k), old)

        swaps = elementwise(recorded, swaps, largest, positions(count, 0, 1, np.int32), number)
        return [_updated(matrix, number, update), swaps], []

    (factors, swaps), _ = repeat(count, [a, full([*batch_shape, count], 0, np.int32)], step, "lu")
    return factors, swaps


def _updated(x: Tensor, number: Tensor, update: _Update) -> Tensor:
    return per_point(
        x.shape, x.dtype, lambda at: update(at[:-2], as_position(number.unchecked_at()), *at[-2:])
    )
