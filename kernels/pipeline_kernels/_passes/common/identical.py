"""Dispatches that are the same but for their names, as those of repeated layers are."""

import io

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from pipeline_ir.build import attributes_of
from pipeline_ir.remembering import remembered
from pipeline_ir.traversal import symbol_name

# For each dispatch's name, the first that is like it.
Twins = dict[str, ir.Operation]


def first_twins(functions: list[ir.Operation]) -> Twins:
    firsts: dict[object, ir.Operation] = {}
    return {symbol_name(each): firsts.setdefault(marked_likeness(each), each) for each in functions}


def copy_attributes(source: ir.Operation, twin: ir.Operation) -> None:
    for name, attribute in attributes_of(source).items():
        if name != "sym_name":
            twin.attributes[name] = attribute


def marked_likeness(function: ir.Operation) -> object:
    """`likeness`, and the attributes of the function itself but for its name."""
    return likeness(function), *(x for x in attributes_of(function).items() if x[0] != "sym_name")


def likeness(function: ir.Operation) -> bytes:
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
