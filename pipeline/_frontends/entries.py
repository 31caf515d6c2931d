"""Several entry points in one module."""

from collections.abc import Mapping

from torch_mlir import ir

from pipeline._frontends.functions import functions
from pipeline_ir import signature
from pipeline_ir.traversal import symbol_name


def entry_names(base: str, count: int) -> list[str]:
    """The names of one model's entry points at `count` shapes."""
    return [base] if count <= 1 else [f"{base}_{index}" for index in range(count)]


def merge_entries(modules: Mapping[str, ir.Module]) -> ir.Module:
    """Moves the functions of imported modules into one. A lone entry point is named by its key."""
    merged = ir.Module.create()
    for key, module in modules.items():
        entries = signature.entry_points(module)
        for function in functions(module):
            old = symbol_name(function)
            new = key if entries == [function] else f"{key}_{old}"
            for user in entries:
                ir.SymbolTable.replace_all_symbol_uses(old, new, user)
            function.attributes["sym_name"] = ir.StringAttr.get(new)
        for function in functions(module):
            merged.body.append(function)
    return merged
