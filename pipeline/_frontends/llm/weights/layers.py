"""Layers on stored weights, as plain linalg: constants that hold each field, and a generic that decodes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from torch_mlir import ir

from pipeline._frontends.llm.weights.formats import StoredFormat
from pipeline._frontends.llm.weights.matrix import Matrix, Packed, pack
from pipeline._tensor_ops.arithmetic import cast, compare, maximum, minimum, subtract, where
from pipeline._tensor_ops.experts import through_experts
from pipeline._tensor_ops.gather import gather, take
from pipeline._tensor_ops.lines import as_position
from pipeline._tensor_ops.loops import Access, contract, generic
from pipeline._tensor_ops.movement import concat, reshape
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build
from pipeline_ir.attributes import STORED
from pipeline_ir.dtypes import Array
from pipeline_ir.halves import Halves
from pipeline_ir.weight_format import Field

# Every device can bind a piece of this size, with its padding. A linear and a lookup share the same pieces.
_PIECE_BYTES = 7 << 24


def linear(x: Tensor, matrix: Matrix, halves: Halves = Halves.MAY_OVERFLOW) -> Tensor:
    """`x @ matrix.T` in f32, over the last axis."""
    _check_input(x, matrix)
    x, last, results = cast(x, np.float32), x.rank - 1, []
    for piece in _pieces([matrix]):
        ordered = x if piece.orders is None else take(x, constant(piece.orders[0]), last)
        factors = [(ordered, [*range(last), last + 1]), (piece.decode(), [last, last + 1])]
        results.append(contract(factors, (*x.shape[:-1], piece.rows, piece.columns), x.rank, halves))
    return concat(results, last)


def row_bounds(*matrices: Matrix) -> Array:
    """For each row, a size that no weight exceeds, or NaN. It reads only the scales, where there are any."""
    return np.concatenate([piece.packed.bounds.ravel() for piece in _pieces(matrices)])


def experts(
    x: Tensor, matrices: Sequence[Matrix], chosen: Tensor, halves: Halves = Halves.MAY_OVERFLOW
) -> Tensor:
    """`through_experts` on stored weights. It reads no expert that was not chosen."""
    _check_input(x, matrices[0])
    x, results = cast(x, np.float32), []
    for piece in _pieces(matrices):
        ordered = x
        if piece.orders is not None:
            orders = take(constant(piece.orders), chosen, 0)
            ordered = gather(x, orders.shape, [*range(x.rank - 1), (orders, range(3))], from_back=False)
        results.append(through_experts(ordered, chosen, piece.rows, piece.reader(), halves))
    return concat(results, 2)


def lookup(matrix: Matrix, indices: Tensor) -> Tensor:
    """The rows with these numbers, as `[*indices.shape, columns]` in f32."""
    pieces, found = list(_pieces([matrix])), None
    for piece in pieces:
        # An index past either end of the matrix stays out of range, and so is reported.
        local = maximum(subtract(indices, piece.start), 0) if piece.start else indices
        local = local if piece is pieces[-1] else minimum(local, piece.rows - 1)
        rows = piece.take(local)
        if piece.orders is not None:
            rows = take(rows, constant(np.argsort(piece.orders[0])), rows.rank - 1)
        is_inside = reshape(compare("ge", indices, piece.start), (*indices.shape, 1))
        found = rows if found is None else where(is_inside, rows, found)
    assert found is not None
    return found


@dataclass(frozen=True)
class _RowPiece:
    """The same rows of one or more matrices, few enough to fit in one binding."""

    start: int
    rows: int
    columns: int
    format: StoredFormat
    packed: Packed
    # `[matrix, column]`, where any matrix has its columns out of order.
    orders: Array | None

    @cached_property
    def fields(self) -> list[Tensor]:
        mark = STORED.entry(self.format.code)
        return [
            Tensor.of(build.create("arith.constant", array.type, [], {"value": array, **mark}))
            for array in self.packed.attributes
        ]

    def decode(self) -> Tensor:
        """The weights of the only matrix."""
        first, column = ir.AffineConstantExpr.get(0), ir.AffineDimExpr.get(1)
        fields = zip(self.fields, self.format.fields, strict=True)
        accesses: list[Access] = [(x, [first, 0, field.place(column)]) for x, field in fields]
        return generic(
            partial(self._weight, partial(build.loop_index, 1)),
            accesses,
            (self.rows, self.columns),
            np.float32,
        )

    def take(self, indices: Tensor) -> Tensor:
        """The rows with these numbers, of the only matrix."""
        weight, last = self.reader(), indices.rank
        return generic(
            lambda row: weight(as_position(0), row.to_index(), Scalar.loop_index(last)),
            [(indices, range(last))],
            (*indices.shape, self.columns),
            np.float32,
        )

    def reader(self) -> Callable[[Scalar, Scalar, Scalar], Scalar]:
        """Inside a body, it gives the weight at a matrix, a row and a column."""
        fields = list(zip(self.fields, self.format.fields, strict=True))

        def weight(matrix: Scalar, row: Scalar, column: Scalar) -> Scalar:
            def element(x: Tensor, field: Field) -> Scalar:
                place = build.apply_affine(field.place(ir.AffineDimExpr.get(0)), column.value)
                return x.at(matrix, row, Scalar(place))

            return self._weight(lambda: column.value, *itertools.starmap(element, fields))

        return weight

    def _weight(self, column: Callable[[], ir.Value], *elements: Scalar) -> Scalar:
        return Scalar(self.format.weight(column, *(x.value for x in elements)))


def _pieces(matrices: Sequence[Matrix]) -> Iterator[_RowPiece]:
    first, (rows, columns) = matrices[0], matrices[0].shape
    if len(shapes := {matrix.shape for matrix in matrices}) > 1:
        raise ModelError(f"experts differ in shape: {sorted(shapes)}")
    if any(matrix.format != first.format for matrix in matrices):
        raise CompileError("experts that differ in format are not supported")
    orders = None
    if any(matrix.order is not None for matrix in matrices):
        orders = np.array([np.arange(columns) if x.order is None else x.order for x in matrices], np.int32)
    most = max(1, _PIECE_BYTES // (len(matrices) * first.format.column_bytes(columns)) // 64) * 64
    for start in range(0, rows, most):
        span = range(start, min(start + most, rows))
        if (key := (ir.Context.current, span, *matrices[1:])) not in first.packed:
            first.packed[key] = pack(matrices, span)
        yield _RowPiece(start, len(span), columns, first.format, first.packed[key], orders)


def _check_input(x: Tensor, matrix: Matrix) -> None:
    if x.shape[-1] != matrix.shape[1]:
        raise ModelError(f"weights of shape {matrix.shape} do not fit an input of shape {x.shape}")
