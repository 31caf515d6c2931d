"""Small changes to a function that several passes make."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from pipeline_ir import build
from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.remembering import forget_ops
from pipeline_ir.traversal import is_used, nested_ops, top_level_ops
from pipeline_ir.values import type_of


def erase_dead_ops(function: ir.Operation) -> None:
    """Unlike upstream's, this also drops an unused gather, whose bounds check counts there as an effect."""
    for op in reversed(top_level_ops(function)):
        if not any(map(is_used, op.results)) and not has_effect(op):
            op.erase()
    forget_ops()


def has_effect(op: ir.Operation) -> bool:
    """Whether an op has to run even if nothing reads its results."""
    if op.name in CONTROL_OPS:
        return not len(op.results) or any(inner.name == "func.call" for inner in nested_ops(op))
    return not len(op.results) or ROLE.get(op) in (Role.CHECK, Role.MEASURE)


def copy(value: ir.Value) -> ir.Value:
    return build.elementwise([value], type_of(value), lambda x: x)


def generalize(module: ir.Module) -> None:
    """Turns named linalg ops, such as the fills that a pass has built, into generics. It also folds."""
    _run_upstream("linalg-generalize-named-ops", module)


def share_equal_ops(module: ir.Module) -> None:
    _run_upstream("cse", module)


def _run_upstream(name: str, module: ir.Module) -> None:
    manager = PassManager.parse(f"builtin.module(func.func({name}))")
    # The driver verifies the module.
    manager.enable_verifier(False)
    manager.run(module.operation)


def hold_assertions(assertions: Sequence[ir.Operation]) -> None:
    """Copies assertions from outside any body into a generic, so that they have a dispatch to run in."""

    def element(_: object) -> ir.Value:
        for assertion in assertions:
            assertion.clone()
        return assertions[0].operands[0]

    ROLE.set(build.generate([], "i1", element).owner.operation, Role.CHECK)
