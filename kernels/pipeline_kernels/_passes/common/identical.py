"""Identical dispatches: those that are the same but for their names, as in repeated layers."""

import io
from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from pipeline_ir.build import attributes_of
from pipeline_ir.remembering import remembered, remembered_of_bodies


def representatives(functions: Sequence[ir.Operation]) -> list[ir.Operation]:
    """For each function, the first that is identical to it."""
    firsts: dict[object, ir.Operation] = {}
    return [firsts.setdefault(identity(function), function) for function in functions]


def copy_attributes(source: ir.Operation, destination: ir.Operation) -> None:
    for name, attribute in attributes_of(source).items():
        if name != "sym_name":
            destination.attributes[name] = attribute


def identity(function: ir.Operation) -> object:
    """Equal for functions with the same body and attributes."""
    attributes = attributes_of(function)
    del attributes["sym_name"]
    return body_identity(function), *attributes.items()


@remembered_of_bodies
def body_identity(function: ir.Operation) -> bytes:
    """Equal for functions with the same type and body, wherever in the source those came from."""
    module = ir.Module.create(ir.Location.unknown())
    copy = function.clone(ir.InsertionPoint(module.body)).operation
    for name in attributes_of(copy).keys() - {"function_type"}:
        del copy.attributes[name]
    copy.attributes["sym_name"] = ir.StringAttr.get("")
    _stripper(module.context).run(module.operation)
    # Text would do, but takes four times as long to write.
    copy.write_bytecode(stream := io.BytesIO())
    return stream.getvalue()


@remembered
def _stripper(context: ir.Context) -> PassManager:
    passes = PassManager.parse("builtin.module(strip-debuginfo)", context)
    passes.enable_verifier(False)
    return passes
