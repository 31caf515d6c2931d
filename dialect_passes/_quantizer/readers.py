"""The ops that read weights, and how each sees them as a matrix.

An op's operand is followed back to the last tensor that is known at compile time. So all that a model does to
its constants first, from a transpose to a weight norm, is part of the weights.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from torch_mlir import ir

from dialect_passes._moves import read_move
from dialect_passes._moves.move import estimated_size
from dialect_passes._moves.origins import HORIZON
from dialect_passes._quantizer.sources import Source
from pipeline_ir.affine import loops_in
from pipeline_ir.elements import number_of
from pipeline_ir.opaque import is_opaque
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import captured_values, nested_ops, producer, users
from pipeline_ir.values import is_tensor, shape_of, size_of

# A smaller constant that is added is a bias. The rows of a larger one take in axes until they are this long.
_SMALLEST_TABLE, _TABLE_ROW = 4096, 64


class Kind(StrEnum):
    LINEAR = "linear"
    CONVOLUTION = "convolution"
    # Its rows are looked up, alone or in bags.
    EMBEDDING = "embedding"
    # It is only added, as a table of positions is.
    TABLE = "table"


@dataclass(frozen=True, eq=False)
class Reader:
    """An op that multiplies by weights, looks up their rows, or adds them."""

    op: ir.Operation
    kind: Kind
    # The weights, and the op that takes them: `op`, or a broadcast, a slice or a gather on the way to it.
    value: ir.Value
    user: ir.Operation
    # The axes of `value` that make up the rows of the matrix, and its depth. None has a size of 1.
    row_axes: tuple[int, ...]
    depth_axes: tuple[int, ...]
    # The position of the operand that the weights multiply.
    activation: int | None = None
    # The loops of `op` that make up the depth: a convolution's taps and then its channels, as in the kernels.
    depth_loops: tuple[int, ...] = ()
    tap_loops: tuple[int, ...] = ()
    # Those that pick among the weights and the activations alike, such as a convolution's groups.
    batch_loops: tuple[int, ...] = ()
    # Whether the loops alone do not say which rows are read, as when a router picks experts.
    is_picked: bool = False

    @property
    def axes(self) -> tuple[int, ...]:
        return (*self.row_axes, *self.depth_axes)

    @property
    def batches(self) -> int:
        """The rows come in this many runs, each with activations of its own."""
        return self._size(self.row_axes[: len(self.batch_loops)])

    @property
    def channels(self) -> int:
        """The depth of one tap of a convolution, or else the whole depth."""
        return self._size(self.depth_axes[len(self.tap_loops) :])

    def _size(self, axes: Sequence[int]) -> int:
        return math.prod(shape_of(self.value)[axis] for axis in axes)


@dataclass(frozen=True)
class _Path:
    """From weights to an operand. `axes` maps the operand's dimensions to the weights', where they match."""

    value: ir.Value
    user: ir.Operation
    axes: Mapping[int, int]
    has_gather: bool = False

    def other_axes(self, *taken: int) -> tuple[int, ...]:
        return tuple(axis for axis in _long_axes(self.value) if axis not in taken)


def find_readers(ops: Sequence[ir.Operation], sources: Mapping[ir.Value, Source]) -> list[Reader]:
    readers: list[Reader] = []
    for op in ops:
        if op.name == "tensor.gather" and op.result not in sources and (move := read_move(op)):
            readers += _embedding(op, move.source, list(move.followed()), sources)
        elif (loops := Structured.of(op)) and op.result not in sources:
            readers += (*_product(loops, sources), *_lookups(loops, sources), *_tables(loops, sources))
        elif op.name == "func.call" or is_opaque(op):
            readers += _passed_on(op, sources)
    # A gather of whole matrices belongs to the product that follows it.
    taken = {(reader.user, reader.value) for reader in readers if reader.user != reader.op}
    return [reader for reader in readers if (reader.op, reader.value) not in taken]


def _product(op: Structured, sources: Mapping[ir.Value, Source]) -> Iterator[Reader]:
    factors = _factors(op)
    for own, other in sorted(
        zip(factors[::-1], factors, strict=True), key=lambda x: op.operands[x[0]] not in sources
    ):
        dims = {op.loop_numbers[own][dim]: dim for dim in _long_axes(op.operands[own])}
        path = _follow_back(op.operands[own], op.op, sources)
        summed = [loop for loop in op.reduced if loop in dims]
        if path is None or None in dims or not summed or any(dims[loop] not in path.axes for loop in summed):
            continue
        axes = {loop: path.axes[dim] for loop, dim in dims.items() if dim in path.axes}
        # Rows that are looked up and then multiplied are activations.
        if path.has_gather and len(axes) == len(summed):
            continue
        indices = [loops_in(index) for index in op.indices[other]]
        moving = {loop for loop, size in enumerate(op.loop_sizes) if size != 1 and loop not in op.reduced}
        taps = [loop for loop in summed if any(loop in index and index & moving for index in indices)]
        depth = (*taps, *(loop for loop in summed if loop not in taps))
        batch = tuple(loop for loop in sorted(moving) if loop in axes and loop in op.loop_numbers[other])
        rest = path.other_axes(*(axes[loop] for loop in (*batch, *depth)))
        yield Reader(
            op.op,
            Kind.CONVOLUTION if any(len(index) > 1 for index in indices) else Kind.LINEAR,
            path.value,
            path.user,
            row_axes=(*(axes[loop] for loop in batch), *rest),
            depth_axes=tuple(axes[loop] for loop in depth),
            activation=other,
            depth_loops=depth,
            tap_loops=tuple(taps),
            batch_loops=batch,
            is_picked=bool(path.other_axes(*axes.values())),
        )
        return


def _factors(op: Structured) -> list[int]:
    """The two inputs whose product it sums, under any mask that keeps a range's padding out."""
    combined = op.combiner(0) if op.reduced else None
    if combined is None or combined[0].name != "arith.addf":
        return []
    term = combined[1]
    if (mask := producer(term, "arith.select")) and number_of(mask.operands[2]) == 0:
        term = mask.operands[1]
    product = producer(term, "arith.mulf")
    inputs = [op.input_of(_before_casts(factor)) for factor in (product.operands if product else ())]
    return [] if None in inputs else [number for number in inputs if number is not None]


def _lookups(op: Structured, sources: Mapping[ir.Value, Source]) -> Iterator[Reader]:
    for table in (value for value in captured_values(op.op) if is_tensor(value) and value in sources):
        extracts = [inner for inner in nested_ops(op.op) if table in list(inner.operands)]
        if len(extracts) == 1 and extracts[0].name == "tensor.extract":
            loops = [producer(index, "linalg.index") for index in list(extracts[0].operands)[1:]]
            yield from _embedding(op.op, table, [axis for axis, loop in enumerate(loops) if loop], sources)


def _embedding(
    op: ir.Operation, table: ir.Value, whole: Sequence[int], sources: Mapping[ir.Value, Source]
) -> Iterator[Reader]:
    """`whole` has the axes that the data does not index."""
    depth = tuple(axis for axis in _long_axes(table) if axis in whole)
    rows = tuple(axis for axis in _long_axes(table) if axis not in whole)
    if rows and depth and _are_weights(table, sources):
        yield Reader(op, Kind.EMBEDDING, table, op, rows, depth)


def _tables(op: Structured, sources: Mapping[ir.Value, Source]) -> Iterator[Reader]:
    for number in range(op.first_output if op.is_parallel else 0):
        operand = op.operands[number]
        if estimated_size(shape_of(operand)) < _SMALLEST_TABLE or not _is_only_added(
            op.body.arguments[number]
        ):
            continue
        path = _follow_back(operand, op.op, sources)
        if path is None or path.has_gather or sources[path.value].has_product:
            continue
        axes, shape = _long_axes(path.value), shape_of(path.value)
        if len(axes) > 1 and size_of(path.value) >= _SMALLEST_TABLE:
            long = (n for n in range(1, len(axes)) if math.prod(shape[x] for x in axes[n:]) >= _TABLE_ROW)
            cut = max(long, default=1)
            yield Reader(op.op, Kind.TABLE, path.value, path.user, axes[:cut], axes[cut:])


def _passed_on(op: ir.Operation, sources: Mapping[ir.Value, Source]) -> Iterator[Reader]:
    """Only so that a remark can name these weights, since what the op does with them is not known."""
    for value in op.operands:
        if len(axes := _long_axes(value)) > 1 and value in sources and sources[value].accounts_for(value):
            yield Reader(op, Kind.LINEAR, value, op, axes[:1], axes[1:])


def _is_only_added(element: ir.Value) -> bool:
    return bool(readers := users(element)) and all(
        op.name == "arith.addf" or (op.name == "arith.extf" and _is_only_added(op.result)) for op in readers
    )


def _follow_back(value: ir.Value, user: ir.Operation, sources: Mapping[ir.Value, Source]) -> _Path | None:
    """Through casts and moves, to the weights that an operand holds."""
    axes, has_gather = {axis: axis for axis in _long_axes(value)}, False
    for _ in range(HORIZON):
        op = producer(value)
        move = read_move(op)
        if _are_weights(value, sources) and not (move and move.kind == "broadcast"):
            return _Path(value, user, axes, has_gather)
        if move and (move.is_view or move.kind == "gather"):
            followed, value, user = move.followed(), move.source, move.ops[-1]
            has_gather |= move.kind == "gather"
        elif (cast := Structured.of(op)) and _is_cast(cast):
            followed, value, user = cast.followed(0), cast.operands[0], cast.op
        else:
            break
        back = {to: dim for dim, to in followed.items()}
        axes = {dim: back[axis] for dim, axis in axes.items() if axis in back}
    return None


def _are_weights(value: ir.Value, sources: Mapping[ir.Value, Source]) -> bool:
    """Quantized ones count, so that a remark can say why they are left alone."""
    source = sources.get(value)
    return source is not None and (source.has_codes or source.accounts_for(value))


def _is_cast(op: Structured) -> bool:
    return op.first_output == 1 and op.is_parallel and op.input_of(_before_casts(op.yielded)) == 0


def _before_casts(element: ir.Value) -> ir.Value:
    while cast := producer(element, "arith.extf", "arith.truncf"):
        element = cast.operands[0]
    return element


def _long_axes(value: ir.Value) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(shape_of(value)) if size != 1)
