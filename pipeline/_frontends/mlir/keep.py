"""`--keep` for the ops of an MLIR file. Upstream's passes lower an op in place, between its markers."""

from torch_mlir import ir

from pipeline._frontends.common.functions import functions
from pipeline._frontends.mlir.torch_values import torch_name, without_overload
from pipeline._tensor_ops.kept import END, is_for_plugin, is_keeping, kept_as, start_marker
from pipeline_ir.attributes import KEPT
from pipeline_ir.control import CONTROL_OPS, graph_ops
from pipeline_ir.editing import before, rename
from pipeline_ir.opaque import is_opaque, is_unregistered, opaque_name
from pipeline_ir.traversal import symbol_name


def mark_kept_ops(module: ir.Module) -> None:
    """Before calls are inlined, since a call or a composite goes by the name of what it calls."""
    if not is_keeping():
        return
    outlined = {symbol_name(function): KEPT.get(function) for function in functions(module)}
    for op in [
        op for function in functions(module) if not KEPT.is_on(function) for op in graph_ops(function)
    ]:
        if op.name == "func.call" and (name := outlined.get(op.attributes["callee"].value)):
            kept_as(name)
        elif len(op.results) and op.name not in CONTROL_OPS and "constant" not in op.name:
            _mark(op)


def _mark(op: ir.Operation) -> None:
    source, overload = _source_name(op)
    if op.name in ("func.call", "stablehlo.composite") and is_for_plugin(source):
        _leave_call_opaque(op, opaque_name(source))
    elif is_opaque(op) and is_for_plugin(source):
        if not is_unregistered(op):
            KEPT.set(op, source)
    elif name := kept_as(source, overload):
        with before(op):
            start_marker(name)
        ir.Operation.create(END, loc=op.location, ip=ir.InsertionPoint.after(op))


def _source_name(op: ir.Operation) -> tuple[str, str]:
    """With its overload, if it is PyTorch's."""
    if name := torch_name(op):
        return without_overload(name)
    attribute = {"func.call": "callee", "stablehlo.composite": "name"}.get(op.name)
    return op.attributes[attribute].value if attribute else op.name, ""


def _leave_call_opaque(call: ir.Operation, name: str) -> None:
    given = list(call.attributes["composite_attributes"]) if "composite_attributes" in call.attributes else []
    op = rename(call, name)
    for key in list(op.attributes):
        del op.attributes[key]
    for entry in given:
        op.attributes[entry.name] = entry.attr
