"""Several entry points in one module."""

from collections import Counter
from collections.abc import Mapping

from torch_mlir import ir

from pipeline._frontends.common.functions import functions
from pipeline_ir import ranges, signature
from pipeline_ir.traversal import symbol_name


def entry_names(base: str, count: int) -> list[str]:
    """The names of one model's entry points at `count` shapes."""
    return [base] if count <= 1 else [f"{base}_{index}" for index in range(count)]


def merge_entries(modules: Mapping[str | None, ir.Module]) -> ir.Module:
    """Moves the functions of imported modules into one, where each module keeps its own state.

    A lone entry point is named by its key. Under the key None, all keep their names.
    """
    merged = ir.Module.create()
    namesakes = Counter(name for module in modules.values() for name in _state_names(module))
    for key, module in modules.items():
        entries = signature.entry_points(module)
        general = [entry for entry in entries if ranges.SPECIALIZES not in entry.attributes]
        for function in functions(module) if key is not None else ():
            _rename_state(function, {name: f"{key}.{name}" for name, count in namesakes.items() if count > 1})
            old = symbol_name(function)
            new = key if general == [function] else f"{key}_{old}"
            for user in entries:
                ir.SymbolTable.replace_all_symbol_uses(old, new, user)
                if user not in general and user.attributes[ranges.SPECIALIZES].value == old:
                    user.attributes[ranges.SPECIALIZES] = ir.StringAttr.get(new)
            function.attributes["sym_name"] = ir.StringAttr.get(new)
        for function in functions(module):
            merged.body.append(function)
    return merged


def _state_names(module: ir.Module) -> set[str]:
    arguments = (x for entry in signature.entry_points(module) for x in signature.argument_attributes(entry))
    return {attributes[signature.STATE].value for attributes in arguments if signature.STATE in attributes}


def _rename_state(function: ir.Operation, names: Mapping[str, str]) -> None:
    for read, write in (
        (signature.argument_attributes, signature.set_argument_attributes),
        (signature.result_attributes, signature.set_result_attributes),
    ):
        ports = read(function)
        for port in ports:
            if signature.STATE in port and port[signature.STATE].value in names:
                port[signature.STATE] = ir.StringAttr.get(names[port[signature.STATE].value])
                write(function, ports)
