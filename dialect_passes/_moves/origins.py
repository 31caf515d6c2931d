"""What a tensor's elements come from, and go to, across a bounded number of moves."""

from collections import deque
from collections.abc import Iterator

from torch_mlir import ir

from dialect_passes._moves import move_from, read_move
from pipeline_errors import CompileError, ModelError
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.dtypes import Array
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.structured import Structured, read_values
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


def constant_array(value: ir.Value) -> Array | None:
    """What a tensor holds, if at most `HORIZON` ops compute it from constants."""
    sources = [value]
    for source in sources:
        if (op := producer(source)) is None or len(sources) > HORIZON:
            return None
        sources += [read for read in read_values(op) if read not in sources]
    try:
        return Evaluator().get(value)
    except (CompileError, ModelError):  # A constant was elided, or has a type that numpy lacks.
        return None


def has_dequantized_origin(value: ir.Value) -> bool:
    return any(producer(origin, "quant.dcast") for origin in origins(value))


def feeds_contraction(value: ir.Value) -> bool:
    """Whether a matmul or a convolution in its block reads the value, through only views and zero padding."""
    pending, budget, block = deque([value]), HORIZON // 2, _block_of(value)
    while pending:
        value = pending.popleft()
        for use in value.uses:
            user = use.owner.operation
            if user.block == block and _is_contraction(user, use.operand_number):
                return True
            if not (budget := budget - 1):
                return False
            move = move_from(value, user)
            if move is not None and move.is_free_in_a_contraction:
                pending.append(move.op.result)
    return False


def leads_to_contraction(user: ir.Operation, operand: int) -> bool:
    """The same, for one use of a value."""
    move = move_from(user.operands[operand], user)
    if move is None:
        return _is_contraction(user, operand)
    return move.is_free_in_a_contraction and feeds_contraction(move.op.result)


def loop_between(value: ir.Value, user: ir.Operation) -> ir.Operation | None:
    """The outermost loop that holds the user, but not the value."""
    loop, block = None, _block_of(value)
    while user.block != block and user.parent.name in CONTROL_OPS:
        user = user.parent
        loop = loop if user.name == "scf.if" else user
    return loop


def _block_of(value: ir.Value) -> ir.Block:
    return value.owner if isinstance(value.owner, ir.Block) else value.owner.operation.block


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
