"""Where a layer's input is rounded: ahead of the views and padding that its kernel reads codes through."""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves import read_move
from dialect_passes._quantizer.layers import Layer, Reader
from dialect_passes._quantizer.static.steps import mask_filler
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of


@dataclass(frozen=True, eq=False)
class Input:
    layer: Layer
    reader: Reader
    value: ir.Value
    # The ops from `value` to the reader, in order.
    path: list[ir.Operation]
    # That of `value` whose indices pick weights of their own. A grouped convolution has no single one.
    axis: int | None


def inputs_of(layer: Layer) -> list[Input]:
    return [
        _input(layer, reader, reader.activation) for reader in layer.readers if reader.activation is not None
    ]


def _input(layer: Layer, reader: Reader, operand: int) -> Input:
    value, axis = reader.op.operands[operand], _channel_axis(reader, operand)
    path: list[ir.Operation] = []
    while op := producer(value):
        # A part may have a far smaller range than the whole, as the first token of a sentence has.
        if (
            (move := read_move(op))
            and move.is_free_in_a_contraction
            and move.kind not in ("slice", "broadcast")
        ):
            source, ops, followed = move.source, move.ops, move.followed()
        elif (loops := Structured.of(op)) and mask_filler(loops) == 0:
            source, ops, followed = op.operands[0], [op], loops.followed(0)
        else:
            break
        if axis is not None:
            if axis not in followed.values():
                break
            axis = next(dim for dim, to in followed.items() if to == axis)
        value, path = source, [*reversed(ops), *path]
    return Input(layer, reader, value, path, axis)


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
