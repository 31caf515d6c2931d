"""The ops between layers, each read as a *step*: how it reads its operands, and where their axes go."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from torch_mlir import ir

from dialect_passes._moves import Move, read_move
from dialect_passes._moves.cat import Cat
from dialect_passes._moves.views import Slice
from dialect_passes._quantizer.static.masks import read_mask
from pipeline_ir.attributes import KEPT
from pipeline_ir.dtypes import is_float
from pipeline_ir.structured import Structured, read_values
from pipeline_ir.traversal import has_one_user
from pipeline_ir.values import is_plain_tensor, shape_of, type_of


class Access(Enum):
    # Each element once, where it is computed. The step can run in its producer's kernel.
    IN_PLACE = auto()
    # In windows, in parts or in another order. The operand has to be in memory.
    STORED = auto()
    # In memory too, and each element serves many of the result.
    BROADCAST = auto()


@dataclass(frozen=True)
class Read:
    value: ir.Value
    access: Access
    # The result's axis for each of the value's that it keeps.
    axes: Mapping[int, int]
    # Whether the step only moves the elements, so that it could as well move their codes.
    is_moved: bool = False
    # For a cat or a slice: an axis of the value, and what is added to its indices.
    shift: tuple[int, int] | None = None


@dataclass(frozen=True)
class Step:
    # The last first.
    ops: list[ir.Operation]
    reads: list[Read]
    is_reduction: bool = False

    @property
    def result(self) -> ir.Value:
        return self.ops[0].result


def read_step(op: ir.Operation) -> Step | None:
    """A move, a cat, a mask, a pool or a formula, which gives floats or booleans."""
    if len(op.results) != 1 or not is_plain_tensor(op.result) or KEPT.is_on(op):
        return None
    if not is_float(element := type_of(op.result)) and element != "i1":
        return None
    if cat := Cat.of(op):
        return Step([op], [_part(cat, value, span.start) for value, span in cat.parts])
    if move := read_move(op) or read_mask(op):
        return Step(move.ops, [_moved(move)], is_reduction=move.kind == "max pool")
    if (loops := Structured.of(op)) is None or not loops.is_pure:
        return None
    reads = [_operand(loops, value) for value in read_values(op) if is_plain_tensor(value)]
    return Step([op], reads, is_reduction=not loops.is_parallel)


def _part(cat: Cat, value: ir.Value, start: object) -> Read:
    axes = {axis: axis for axis in range(value.type.rank) if axis != cat.dim or isinstance(start, int)}
    shift = (cat.dim, start) if isinstance(start, int) else None
    return Read(value, Access.STORED, axes, is_moved=True, shift=shift)


def _moved(move: Move) -> Read:
    axes, shift = dict(move.followed()), None
    access = Access.IN_PLACE if move.is_view else Access.STORED
    if move.kind == "broadcast":
        access = Access.BROADCAST
    elif isinstance(move, Slice):
        access = Access.IN_PLACE if has_one_user(move.source) else Access.STORED
        for axis, to in move.kept_dims.items():
            positions = move.spans[axis].positions
            if axis not in axes and positions and positions.step == 1 and shift is None:
                axes[axis], shift = to, (axis, -positions.start)
    return Read(move.source, access, axes, move.kind == "max pool" or not move.filler, shift)


def _operand(loops: Structured, value: ir.Value) -> Read:
    if value not in loops.operands:
        return Read(value, Access.STORED, {})
    axes = loops.followed(loops.operands.index(value))
    if not loops.is_parallel:
        return Read(value, Access.STORED, axes)
    is_whole = len(axes) == sum(size != 1 for size in shape_of(loops.op.result))
    return Read(value, Access.IN_PLACE if is_whole else Access.BROADCAST, axes)
