"""Small changes to a function that several passes make."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torch_mlir import ir

from dialect_passes._ir import build
from dialect_passes._ir.traversal import is_used, nested_ops
from pipeline_kernels._analysis.ops import top_level_ops, type_of
from pipeline_kernels._analysis.records import ROLE, set_text, text

# The role of a generic that runs for the sake of its checks.
CHECK = "check"
# Tells an op from its equals, so that CSE leaves it to its own readers. Outlining removes it.
PRIVATE = "pipeline.private"


@contextmanager
def replacing(op: ir.Operation) -> Iterator[Callable[..., None]]:
    """Builds in front of an op, at its location. The function that it gives puts values in the op's place."""
    replacements: list[Sequence[ir.Value]] = []
    with ir.InsertionPoint(op), op.location:
        yield lambda *values: replacements.append(values)
    for values in replacements:
        for result, value in zip(op.results, values, strict=True):
            result.replace_all_uses_with(value)
        op.erase()


def clone_ops(ops: Sequence[ir.Operation], values: dict[ir.Value, ir.Value]) -> list[ir.Operation]:
    """Copies ops to the insertion point. They read what `values` maps to, and their results join it."""
    clones = []
    for op in ops:
        clones.append(op.clone().operation)
        for inner in nested_ops(clones[-1]):
            for n, operand in enumerate(inner.operands):
                if operand in values:
                    inner.operands[n] = values[operand]
        values.update(zip(op.results, clones[-1].results, strict=True))
    return clones


def copy(value: ir.Value) -> ir.Value:
    return build.elementwise([value], type_of(value), lambda x: x)


def define_function(
    name: str, types: Sequence[ir.Type], body: Callable[..., Sequence[ir.Value]], visibility: str = "private"
) -> ir.Operation:
    function = ir.Operation.create("func.func", regions=1)
    set_text(function, "sym_name", name)
    set_text(function, "sym_visibility", visibility)
    block = function.regions[0].blocks.append(*types)
    with ir.InsertionPoint(block):
        results = list(body(*block.arguments))
        ir.Operation.create("func.return", [], results)
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get(list(types), [x.type for x in results])
    )
    return function


def call(function: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    callee = {"callee": ir.FlatSymbolRefAttr.get(text(function, "sym_name"))}
    return list(
        ir.Operation.create(
            "func.call", function.attributes["function_type"].value.results, operands, callee
        ).results
    )


def erase_dead_ops(function: ir.Operation) -> None:
    """Unlike upstream's, this also drops an unused gather, whose bounds check counts there as an effect."""
    for op in reversed(top_level_ops(function)):
        if len(op.results) and not any(map(is_used, op.results)) and text(op, ROLE) != CHECK:
            op.erase()
