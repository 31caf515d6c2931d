"""Dispatches that are the same but for their names, as those of repeated layers are."""

from torch_mlir import ir

from pipeline_ir.build import attributes_of
from pipeline_ir.traversal import symbol_name

# For each dispatch's name, the first that is like it.
Twins = dict[str, ir.Operation]


def first_twins(functions: list[ir.Operation]) -> Twins:
    firsts: dict[str, ir.Operation] = {}
    return {symbol_name(each): firsts.setdefault(nameless_text(each), each) for each in functions}


def copy_attributes(source: ir.Operation, twin: ir.Operation) -> None:
    for name, attribute in attributes_of(source).items():
        if name != "sym_name":
            twin.attributes[name] = attribute


def nameless_text(function: ir.Operation) -> str:
    return str(function.get_asm(use_local_scope=True, assume_verified=True).partition("(")[2])
