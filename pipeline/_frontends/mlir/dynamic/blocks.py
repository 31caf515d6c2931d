"""Rebuilds a block op by op, and the loops and branches in it. Those carry a scalar as a tensor of rank 0."""

from collections.abc import Callable, Sequence
from functools import partial

from torch_mlir import ir

from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.dynamic.ops import rebuild
from pipeline._frontends.mlir.dynamic.values import Known, Values
from pipeline._frontends.mlir.pending import size_name
from pipeline._frontends.mlir.stablehlo.node import title_of
from pipeline._tensor_ops import control
from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import size_from, stepping
from pipeline._tensor_ops.computed_slices import step_count
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.measured import step_bound
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build, sizes
from pipeline_ir.control import CONTROL_OPS, blocks_of
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import body_of, terminator
from pipeline_ir.values import is_tensor


def rebuild_block(block: ir.Block, arguments: Sequence[Known], outer: Values) -> list[Tensor]:
    """At the insertion point. Gives the operands of its terminator."""
    values = Values(outer | dict(zip(block.arguments, arguments, strict=True)))
    for op in [view.operation for view in block.operations][:-1]:
        with op.location:
            values.update(zip(op.results, _rebuilt(op, values), strict=True))
    return [values.as_tensor(operand) for operand in terminator(block).operands]


def _rebuilt(op: ir.Operation, values: Values) -> Sequence[Known]:
    if op.name in CONTROL_OPS:
        return _as_given(_CONTROL[op.name](op, values), list(op.results))
    try:
        return rebuild(op, values)
    except (CompileError, ModelError) as error:
        name = "" if op.name == pending.DEFERRED else f"{title_of(op)}: "
        raise type(error)(f"{describe_location(op.location)}: {name}{error}") from None


def _as_given(tensors: Sequence[Tensor], like: Sequence[ir.Value]) -> list[Known]:
    pairs = zip(tensors, like, strict=True)
    return [x if is_tensor(old) else build.convert(x.unchecked_at().value, old.type) for x, old in pairs]


def _stepped(block: ir.Block, carried: Sequence[Tensor], values: Values) -> list[Tensor]:
    return rebuild_block(block, _as_given(carried, list(block.arguments)), values)


def _if(op: ir.Operation, values: Values) -> list[Tensor]:
    then, otherwise, *_ = *(partial(rebuild_block, block, [], values) for block in blocks_of(op)), list
    return control.branch(values.as_tensor(op.operands[0]), then, otherwise, size_name(op))


def _for(op: ir.Operation, values: Values) -> list[Tensor]:
    bounds, name = list(op.operands)[:3], size_name(op)
    if all(map(values.is_size, bounds)) and sizes.least(values.size(bounds[2])) > 0:
        first, last, pace = map(values.size, bounds)
        count = sizes.maximum((last - first + pace - 1) // pace, 0)
    else:
        numbers = [values.as_tensor(bound) for bound in bounds]
        require(compare("gt", numbers[2], 0), "the stride of a loop is not positive")
        count = size_from(elementwise(step_count, *numbers), name, most=step_bound())

    def step(number: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        start, _, stride = map(values.value, bounds)
        offset = build.apply("arith.muli", build.convert(number.unchecked_at().value, start.type), stride)
        arguments = _as_given(carried, list(body_of(op).arguments)[1:])
        with stepping(number, count):
            return rebuild_block(
                body_of(op), [build.apply("arith.addi", start, offset), *arguments], values
            ), []

    return control.repeat(count, [values.as_tensor(x) for x in list(op.operands)[3:]], step, name)[0]


def _while(op: ir.Operation, values: Values) -> list[Tensor]:
    test, body = blocks_of(op)

    def step(_: Tensor, carried: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        going, *passed = _stepped(test, _stepped(body, carried, values), values)
        return going, passed, []

    going, *passed = _stepped(test, [values.as_tensor(x) for x in op.operands], values)
    return control.repeat_while(going, passed, step, size_name(op))[0]


_CONTROL: dict[str, Callable[[ir.Operation, Values], list[Tensor]]] = {
    "scf.for": _for,
    "scf.if": _if,
    "scf.while": _while,
}
