"""What a tensor's elements come from, and go to, across a bounded number of moves."""

from collections import deque
from collections.abc import Iterator

from torch_mlir import ir

from dialect_passes._moves import move_from, read_move
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import producer

# Searches stop after this many ops, which keeps every pass linear in the size of the graph.
HORIZON = 16


def origins(value: ir.Value) -> Iterator[ir.Value]:
    """The tensors that cats and moves assemble into this one. The search stops after `HORIZON` ops."""
    pending, budget = deque([value]), HORIZON
    while pending:
        value = pending.popleft()
        op = producer(value)
        if budget and op is not None and op.name == "tensor.concat":
            pending.extend(op.operands)
        elif budget and (move := read_move(op)) is not None:
            pending.append(move.source)
            if move.filler is not None and not isinstance(value.type.element_type, ir.FloatType):
                yield value
        else:
            yield value
            continue
        budget -= 1


def has_dequantized_origin(value: ir.Value) -> bool:
    return any(producer(origin, "quant.dcast") for origin in origins(value))


def feeds_contraction(value: ir.Value) -> bool:
    """Whether a matmul or a convolution reads the value, through nothing but views and zero padding."""
    pending, budget = deque([value]), HORIZON // 2
    while pending:
        value = pending.popleft()
        for use in value.uses:
            user = use.owner.operation
            if _is_contraction(user, use.operand_number):
                return True
            if not (budget := budget - 1):
                return False
            move = move_from(value, user)
            if move is not None and move.is_free_in_a_contraction:
                pending.append(move.op.result)
    return False


def _is_contraction(op: ir.Operation, operand: int) -> bool:
    structured = Structured.of(op)
    if (
        structured is None
        or len(op.operands) < 3
        or operand == len(op.operands) - 1
        or structured.is_parallel
    ):
        return False
    return any(scalar_op.name == "arith.mulf" for scalar_op in structured.body.operations)
