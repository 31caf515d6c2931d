"""`--keep`: moves what was built between two markers into a private function, and calls that."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline._frontends.common.functions import remove_unused_ops
from pipeline._tensor_ops.kept import END, START, is_keeping
from pipeline_errors import CompileError
from pipeline_ir import build, signature
from pipeline_ir.attributes import KEPT, MEASURES
from pipeline_ir.control import CONTROL_OPS, graph_blocks
from pipeline_ir.editing import before, clone_ops
from pipeline_ir.locations import describe_location
from pipeline_ir.opaque import is_opaque
from pipeline_ir.traversal import dependencies, nested_ops, producer
from pipeline_ir.values import is_tensor


@dataclass
class _Stretch:
    name: str
    group: ir.Attribute | None
    ops: list[ir.Operation]


def outline_kept_ops(module: ir.Module) -> None:
    """Once the ops that nothing uses are gone."""
    if not is_keeping():
        return
    blocks = [block for function in signature.entry_points(module) for block in graph_blocks(function)]
    for stretch in [stretch for block in blocks for stretch in _take_stretches(block)]:
        # A plugin's patterns would not find an opaque op in there.
        if (ops := _own_ops(stretch.ops)) and not any(map(is_opaque, ops)):
            _check_is_straight(ops, stretch.name)
            _outline(ops, stretch.name, module)
    remove_unused_ops(module)


def _take_stretches(block: ir.Block) -> list[_Stretch]:
    """Erases the markers. A kept op inside another is just a part of that."""
    stretches: list[_Stretch] = []
    depth, may_go_on = 0, False
    for op in [view.operation for view in block.operations]:
        if op.name == START and not depth:
            group = build.attributes_of(op).get("group")
            if not (may_go_on and group is not None and group == stretches[-1].group):
                stretches.append(_Stretch(op.attributes["name"].value, group, []))
        if op.name in (START, END):
            depth, may_go_on = depth + (1 if op.name == START else -1), True
            op.erase()
        elif depth:
            stretches[-1].ops.append(op)
        else:
            may_go_on &= op.name == "arith.constant"
    return stretches


def _own_ops(ops: Sequence[ir.Operation]) -> list[ir.Operation]:
    """Constants and sizes stay outside, where other ops may share them."""
    own, defined = [], set[ir.Value]()
    for op in ops:
        computes = any(map(is_tensor, op.results)) and op.name != "arith.constant" and not _copied_for(op)
        if computes or not defined.isdisjoint(dependencies(op)):
            own.append(op)
            defined.update(op.results)
    return own


def _check_is_straight(ops: Sequence[ir.Operation], name: str) -> None:
    for op in ops:
        if op.name in CONTROL_OPS or MEASURES.is_on(op):
            cause = "is a loop or a branch" if op.name in CONTROL_OPS else "finds a size from the data"
            raise CompileError(f"{describe_location(op.location)}: cannot keep {name}, which {cause}")


def _outline(ops: Sequence[ir.Operation], name: str, module: ir.Module) -> None:
    defined = dict.fromkeys(result for op in ops for result in op.results)
    inside = {inner for op in ops for inner in nested_ops(op)}
    results = [value for value in defined if any(use.owner.operation not in inside for use in value.uses)]
    inputs = dict.fromkeys(value for op in ops for value in dependencies(op) if value not in defined)
    passed = [value for value in inputs if not _copied_for(producer(value))]
    copied = dict.fromkeys(op for value in inputs for op in _copied_for(producer(value)))

    def body(*arguments: ir.Value) -> list[ir.Value]:
        values = dict(zip(passed, arguments, strict=True))
        clone_ops([*copied, *ops], values)
        return [values[result] for result in results]

    # The table gives the function a name that no other has.
    symbols = ir.SymbolTable(module.operation)
    with before(ops[-1]):
        with ir.InsertionPoint(module.body):
            function = build.define_function(name, [value.type for value in passed], body)
        KEPT.set(function, name)
        symbols.insert(function)
        for old, new in zip(results, build.call(function, passed), strict=True):
            old.replace_all_uses_with(new)
    for op in reversed(ops):
        op.erase()


def _copied_for(op: ir.Operation | None) -> list[ir.Operation]:
    """The ops that make a constant number, or a tensor that is blank or all one number. Else none."""
    if op is not None and op.name == "arith.constant":
        return [op] if getattr(op.attributes["value"], "is_splat", not is_tensor(op.result)) else []
    if op is None or op.name not in ("tensor.empty", "linalg.fill"):
        return []
    parts = [_copied_for(producer(operand)) for operand in op.operands]
    return [*(inner for part in parts for inner in part), op] if all(parts) else []
