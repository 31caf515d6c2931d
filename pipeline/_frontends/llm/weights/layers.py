"""Layers on stored weights, as plain linalg: constants that hold each field, and a generic that decodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from torch_mlir import ir

from pipeline._frontends.llm.weights.formats import StoredFormat
from pipeline._frontends.llm.weights.matrix import Matrix, Packed, pack
from pipeline._tensor_ops.arithmetic import cast, compare, maximum, minimum, subtract, where
from pipeline._tensor_ops.gather import gather_elements, take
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


def row_bounds(matrix: Matrix) -> Array:
    """For each row, a size that no weight exceeds, or NaN. It reads only the scales, where there are any."""
    return np.concatenate([piece.packed.bounds[0] for piece in _pieces([matrix])])


def experts(x: Tensor, matrices: Sequence[Matrix], chosen: Tensor) -> Tensor:
    """`x[token] @ matrices[chosen[token, slot]].T` as `[tokens, slots, rows]`. It reads no other expert.

    `x` is `[tokens, columns]`, or `[tokens, slots, columns]` to give each slot its own input.
    """
    _check_input(x, matrices[0])
    x, results = cast(x, np.float32), []
    for piece in _pieces(matrices):
        weights = piece.take(chosen, matrices=True)
        inputs: Access = (x, [0, 1, 3] if x.rank == 3 else [0, 3])
        if piece.orders is not None:
            each_slot = generic(
                lambda element: element, [inputs], (*weights.shape[:2], 1, x.shape[-1]), x.dtype
            )
            orders = take(constant(piece.orders), chosen, 0)
            inputs = (gather_elements(reshape(each_slot, orders.shape), orders, 2), [0, 1, 3])
        results.append(contract([inputs, (weights, range(4))], weights.shape, 3))
    return concat(results, 2)


def lookup(matrix: Matrix, indices: Tensor) -> Tensor:
    """The rows with these numbers, as `[*indices.shape, columns]` in f32."""
    pieces, found = list(_pieces([matrix])), None
    for piece in pieces:
        # An index past either end of the matrix stays out of range, and so is reported.
        local = maximum(subtract(indices, piece.start), 0) if piece.start else indices
        local = local if piece is pieces[-1] else minimum(local, piece.rows - 1)
        rows = piece.take(local, matrices=False)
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
        return generic(partial(self._weight, 1), accesses, (self.rows, self.columns), np.float32)

    def take(self, indices: Tensor, *, matrices: bool) -> Tensor:
        """The weights of the matrices with these numbers, or else of such rows of the only one."""
        shape = (*indices.shape, *[self.rows] * matrices, self.columns)
        last, fields = len(shape) - 1, self.fields

        def body(index: Scalar) -> Scalar:
            number = index.to_index()
            line = (number, Scalar.loop_index(last - 1)) if matrices else (as_position(0), number)
            places = (field.place(ir.AffineDimExpr.get(0)) for field in self.format.fields)
            within = (Scalar(build.apply_affine(place, build.loop_index(last))) for place in places)
            return self._weight(last, *(x.at(*line, at) for x, at in zip(fields, within, strict=True)))

        return generic(body, [(indices, range(indices.rank))], shape, np.float32)

    def _weight(self, loop: int, *elements: Scalar) -> Scalar:
        return Scalar(self.format.weight(partial(build.loop_index, loop), *(x.value for x in elements)))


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
