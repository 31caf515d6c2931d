"""Moves each group into a function of its own, and calls it."""

from collections.abc import Iterator
from functools import partial

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import KEPT, MEASURES, NO_CSE
from pipeline_ir.build import call, define_function
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.editing import clone_ops, move_to_front
from pipeline_ir.remembering import forget_ops
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import is_used, producer
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.prologue import mark_prologue
from pipeline_kernels._passes.common.editing import has_effect
from pipeline_kernels._passes.fuse.columns import cut_columns
from pipeline_kernels._passes.fuse.groups import Graph, Group


def outline(graph: Graph, groups: list[Group], names: Iterator[str]) -> None:
    inputs = {group: graph.inputs_of(group) for group in groups}
    needed = graph.stored.union(*inputs.values())
    replacements: list[tuple[ir.Value, ir.Value]] = []
    # Merged linears run where the first did, ahead of the others' weights.
    move_to_front([op for op in graph.ops if op.name == "arith.constant"])
    for group in groups:
        members = sorted(group.members, key=graph.rank)
        outputs: list[ir.Value] = [x for op in members for x in op.results if x in needed or has_effect(op)]
        ops = _in_order_of_need(graph.ops_of(group), members)
        with group.members[0].location:
            with ir.InsertionPoint(graph.function.block):
                body = partial(_copy_ops, ops, inputs[group], outputs)
                function = define_function(next(names), [value.type for value in inputs[group]], body)
            if group.has_prologue:
                mark_prologue(function)
            if group.is_cut:
                cut_columns(function)
            with ir.InsertionPoint(group.last):
                results = call(function, inputs[group])
            if (slot := MEASURES.get(group.last)) is not None:
                MEASURES.set(results[0].owner, slot)
        replacements += zip(outputs, results, strict=True)
    for old, new in replacements:
        old.replace_all_uses_with(new)
    for op in reversed(graph.ops):
        if not any(map(is_used, op.results)) and op.name not in CONTROL_OPS:
            op.erase()
    forget_ops()


def _in_order_of_need(ops: list[ir.Operation], members: list[ir.Operation]) -> list[ir.Operation]:
    """Each inlined op just before its first reader, so that a layer's dispatch reads like the next one's.

    An op that all layers share would otherwise stand inside the first, and before the others.
    """
    left, ordered = set(ops), []
    pending = [(op, False) for op in reversed([*members, *ops])]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            ordered.append(op)
        elif op in left:
            left.remove(op)
            sources = filter(None, map(producer, reversed(read_values(op))))
            pending += [(op, True), *((source, False) for source in sources)]
    return ordered


def _copy_ops(
    ops: list[ir.Operation], inputs: list[ir.Value], outputs: list[ir.Value], *arguments: ir.Value
) -> list[ir.Value]:
    values = dict(zip(inputs, arguments, strict=True))
    for op in ops:
        generic = Generic.of(op)
        # An operand that only gives a shape need not come from outside.
        unread = (
            [n for n in range(len(generic.operands)) if n not in generic.read_operands] if generic else []
        )
        blanks = {n: _blank(op.operands[n]) for n in unread}
        (clone,) = clone_ops([op], values)
        for n, blank in blanks.items():
            clone.operands[n] = blank
        NO_CSE.remove(clone)
        MEASURES.remove(clone)
        if kept := KEPT.get(op):
            KEPT.set(clone, kept.partition("#")[0])
    return [values[output] for output in outputs]


def _blank(like: ir.Value) -> ir.Value:
    if isinstance(like.type, ir.RankedTensorType):
        return build.empty(shape_of(like), type_of(like))
    return build.scalar(0, like.type)
