"""Several entry points in one module."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain

from torch_mlir import ir

from pipeline._frontends.common.functions import functions
from pipeline._frontends.common.random_state import is_random_state
from pipeline_ir import signature
from pipeline_ir.attributes import SPECIALIZES, STATE
from pipeline_ir.traversal import symbol_name


def entry_names(base: str, count: int) -> list[str]:
    """The names of one model's entry points at `count` shapes."""
    return [base] if count <= 1 else [f"{base}_{index}" for index in range(count)]


def key_of(entry: str, keys: Collection[str]) -> str | None:
    """In a dict of models, an entry point is named by its model's key, and perhaps a suffix."""
    return max((key for key in keys if entry == key or entry.startswith(f"{key}_")), key=len, default=None)


def merge_entries(modules: Mapping[str | None, ir.Module]) -> ir.Module:
    """Moves the functions of imported modules into one, where each module keeps its own state.

    Only the random state is shared. A lone entry point is named by its key.
    Under the key None, all keep their names.
    """
    merged = ir.Module.create()
    namesakes = Counter(name for module in modules.values() for name in _state_names(module))
    for key, module in modules.items():
        entries = signature.entry_points(module)
        general = [entry for entry in entries if not SPECIALIZES.is_on(entry)]
        for function in functions(module) if key is not None else ():
            _rename_state(function, {name: f"{key}.{name}" for name, count in namesakes.items() if count > 1})
            old = symbol_name(function)
            new = f"{key}" if general == [function] else f"{key}_{old}"
            for user in entries:
                ir.SymbolTable.replace_all_symbol_uses(old, new, user)
                if SPECIALIZES.get(user) == old:
                    SPECIALIZES.set(user, new)
            function.attributes["sym_name"] = ir.StringAttr.get(new)
        for function in functions(module):
            merged.body.append(function)
    return merged


def _state_names(module: ir.Module) -> set[str]:
    ports = chain.from_iterable(map(signature.argument_attributes, signature.entry_points(module)))
    return {STATE.of(port) for port in ports if STATE.is_on(port)}


def _rename_state(function: ir.Operation, names: Mapping[str, str]) -> None:
    for read, write in (
        (signature.argument_attributes, signature.set_argument_attributes),
        (signature.result_attributes, signature.set_result_attributes),
    ):
        ports = read(function)
        for port in ports:
            if STATE.get(port) in names and not is_random_state(port):
                STATE.set(port, names[STATE.of(port)])
                write(function, ports)
