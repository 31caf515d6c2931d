"""*Moves*: ops that only move elements, such as a slice, a transpose or a pad.

A move can be *replayed*, which is to build the same op on another element type: on codes in place of floats.
"""

from torch_mlir import ir

from dialect_passes._moves.declared import read_declared
from dialect_passes._moves.gather import read_gather
from dialect_passes._moves.move import Move
from dialect_passes._moves.pad import Pad, read_pad
from dialect_passes._moves.pool import read_max_pool
from dialect_passes._moves.views import Reshape, read_rearrangement, read_view
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import has_one_user, users
from pipeline_ir.values import is_plain_tensor

__all__ = ["Move", "move_from", "read_move"]


def read_move(op: ir.Operation | None) -> Move | None:
    """The op as a move between ranked tensors that have elements."""
    if op is None or len(op.results) != 1 or not _has_elements(op.result):
        return None
    move: Move | None
    if structured := Structured.of(op):
        move = read_rearrangement(structured) or read_gather(op) or read_max_pool(structured)
    else:
        move = read_view(op) or read_pad(op) or read_gather(op) or read_declared(op)
    return move if move is not None and _has_elements(move.source) else None


def move_from(value: ir.Value, user: ir.Operation) -> Move | None:
    """The move that takes `value` for its source by way of this user."""
    move = read_move(user.parent.operation if user.name == "tensor.extract" else user)
    if isinstance(move, Pad | Reshape) and has_one_user(user.result):
        longer = read_move(users(user.result)[0])
        if longer is not None and user in longer.ops:
            move = longer
    return move if move is not None and move.source == value else None


def _has_elements(value: ir.Value) -> bool:
    return is_plain_tensor(value) and 0 not in value.type.shape
