"""Folds the constant factors and offsets after a layer, such as a batch norm's, into its weights and bias."""

from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from dialect_passes._moves import move_from
from dialect_passes._moves.origins import HORIZON, constant_array
from dialect_passes._quantizer.layers import Reader
from dialect_passes._quantizer.static.inputs import output_axis
from pipeline_ir import tensors
from pipeline_ir.attributes import KEPT
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array
from pipeline_ir.editing import before
from pipeline_ir.evaluator import Evaluator, without_broadcast
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import has_one_user, users
from pipeline_ir.values import is_static, shape_of, type_of

# An affine op is known by its results for zero and for this, which is large so that the slope is precise.
_PROBE = np.float32(1 << 16)


@dataclass(frozen=True)
class Epilogue:
    """`sums * factors + bias`, with a number for each row of the weights."""

    reader: Reader
    axis: int
    factors: Array
    bias: Array
    # The ops that compute it, each with the position of the sums among its operands.
    ops: list[tuple[ir.Operation, int]]

    def fold(self) -> list[ir.Value]:
        """Starts the sums from the bias, and skips the ops. Returns what may now be unused."""
        op = self.reader.op
        unused, shape = [op.operands[-1]], shape_of(op.result)
        with before(op):
            bias = make_constant(self.bias.astype(np.float32))
            added = [axis for axis in range(len(shape)) if axis != self.axis]
            op.operands[len(op.operands) - 1] = tensors.broadcast(bias, shape, added)
        for skipped, operand in self.ops:
            skipped.result.replace_all_uses_with(skipped.operands[operand])
            unused.append(skipped.result)
        return unused


def read_epilogue(reader: Reader, *, may_scale: bool) -> Epilogue | None:
    """None if the sums do not start from a constant for each row."""
    value, axis = reader.op.result, output_axis(reader)
    if axis is None or type_of(value) != "f32" or not is_static(value):
        return None
    if (bias := _along(constant_array(reader.op.operands[-1]), axis)) is None:
        return None
    factors, at, ops = np.ones_like(bias), axis, []
    for _ in range(HORIZON):
        if not has_one_user(value) or (user := users(value)[0]).block != reader.op.block:
            break
        if (move := move_from(value, user)) and move.kind in ("reshape", "transpose"):
            if at not in move.followed():
                break
            value, at = move.op.result, move.followed()[at]
            continue
        if (line := _line(value, user, at)) is None or not (may_scale or (line[0] == 1).all()):
            break
        factors, bias = factors * line[0], bias * line[0] + line[1]
        ops.append((user, list(user.operands).index(value)))
        value = user.result
    return Epilogue(reader, axis, factors, bias, ops)


def _line(value: ir.Value, op: ir.Operation, axis: int) -> tuple[Array, Array] | None:
    """The slopes and the offsets of an op that is affine in the value, and otherwise reads constants."""
    loops = Structured.of(op)
    if loops is None or KEPT.is_on(op) or op.result.type != value.type or not loops.is_elementwise:
        return None
    own = [n for n in range(loops.first_output) if loops.operands[n] == value]
    if len(own) != 1 or not loops.is_aligned(own[0]) or not _is_affine(loops, own[0]):
        return None
    given = {loops.operands[n]: constant_array(loops.operands[n]) for n in loops.read_operands if n != own[0]}
    known = {operand: array for operand, array in given.items() if array is not None}
    if len(known) < len(given):
        return None
    offsets, probed = (
        _along(Evaluator(known | {value: np.broadcast_to(x, shape_of(value))}).get(op.result), axis)
        for x in (np.float32(0), _PROBE)
    )
    return None if offsets is None or probed is None else ((probed - offsets) / _PROBE, offsets)


def _is_affine(loops: Structured, operand: int) -> bool:
    varying = {loops.body.arguments[operand]}
    for op in loops.body_ops:
        if reads := [n for n, scalar in enumerate(op.operands) if scalar in varying]:
            is_scaled = (op.name == "arith.mulf" and len(reads) == 1) or (op.name, reads) == (
                "arith.divf",
                [0],
            )
            if not is_scaled and op.name not in ("arith.addf", "arith.subf", "arith.negf"):
                return False
            varying.add(op.result)
    return True


def _along(array: Array | None, axis: int) -> Array | None:
    """The finite numbers of an array that varies along this axis alone."""
    if array is None:
        return None
    table = np.moveaxis(without_broadcast(array), axis, 0)
    table = table.reshape(len(table), -1).astype(np.float64)
    if not np.isfinite(table).all() or (table != table[:, :1]).any():
        return None
    return np.broadcast_to(table[:, 0], array.shape[axis])
