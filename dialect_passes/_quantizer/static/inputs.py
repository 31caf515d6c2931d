"""Where a layer's input is rounded: ahead of the views and padding that its kernel reads codes through."""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves import Move, read_move
from dialect_passes._quantizer.layers import Layer, Reader
from dialect_passes._quantizer.static.masks import read_mask
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of


@dataclass(frozen=True, eq=False)
class Input:
    layer: Layer
    reader: Reader
    # Its position among the operands of the reader.
    operand: int
    value: ir.Value
    # From `value` to the reader.
    path: list[Move]
    # That of `value` whose indices pick weights of their own. A grouped convolution has no single one.
    axis: int | None


def inputs_of(layer: Layer) -> list[Input]:
    return [
        _input(layer, reader, reader.activation) for reader in layer.readers if reader.activation is not None
    ]


def _input(layer: Layer, reader: Reader, operand: int) -> Input:
    value, axis = reader.op.operands[operand], _channel_axis(reader, operand)
    path: list[Move] = []
    while (move := read_move(op := producer(value)) or read_mask(op)) and move.is_free_in_a_contraction:
        sources = {to: dim for dim, to in move.followed().items()}
        # A slice may have a far smaller range than the whole, as the first token of a sentence has.
        if move.kind in ("slice", "broadcast") or (axis is not None and axis not in sources):
            break
        value, axis, path = move.source, None if axis is None else sources[axis], [move, *path]
    return Input(layer, reader, operand, value, path, axis)


def _channel_axis(reader: Reader, operand: int) -> int | None:
    loops = [*reader.batch_loops, *reader.depth_loops[len(reader.tap_loops) :]]
    indexing = Structured(reader.op).loop_numbers[operand]
    if len(loops) != 1 or loops[0] not in indexing or reader.is_picked:
        return None
    axis = indexing.index(loops[0])
    return axis if shape_of(reader.op.operands[operand])[axis] == reader.batches * reader.channels else None


def output_axis(reader: Reader) -> int | None:
    """That of the reader's result along which the rows of the weights lie, if it is a single one."""
    if reader.activation is None or reader.is_picked or len(reader.row_axes) != 1:
        return None
    loops, rows = Structured(reader.op), shape_of(reader.value)[reader.row_axes[0]]
    weights = [number for number in range(loops.first_output) if number != reader.activation]
    axes = [axis for number in weights for axis in loops.followed(number).values()]
    return axes[0] if len(axes) == 1 and shape_of(reader.op.result)[axes[0]] == rows else None
