"""Checks the `pipeline.*` attributes of a module, to which MLIR's own verifier gives no meaning.

Names, places and forms come from the declarations in `pipeline_ir.attributes`. `rules` has the rest.
"""

import difflib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import attributes
from pipeline_ir.attributes.declaration import (
    ARGUMENT,
    RESULT,
    Attribute,
    Declaration,
    TensorAttribute,
    attributes_on,
)
from pipeline_ir.locations import describe_location
from pipeline_ir.signature import is_public
from pipeline_ir.traversal import nested_ops, symbol_name
from pipeline_ir.verifier.rules import RULES
from pipeline_ir.verifier.sites import FunctionScope, ModuleScope, Site

_PREFIX = "pipeline."


def verify_attributes(
    module: ir.Module, verified: set[int] | None = None, *, in_dispatches: bool = True
) -> None:
    """Raises a `CompileError` for an attribute that is unknown, misplaced, malformed or unfit for its op.

    After each of our own passes, give it the same set as `verified`. It then skips the scalar ops inside
    other ops, and every op that is unchanged: an op's hash covers its attributes, operands and types.
    Without `in_dispatches`, it does not look inside private functions.
    """

    def changed(ops: Iterable[Any]) -> list[Any]:
        if verified is None:
            return list(ops)
        found = [op for op in ops if hash(op) not in verified]
        verified.update(map(hash, found))
        return found

    whole = ModuleScope(module.operation)
    _verify_ops([whole.op], FunctionScope(whole.op, whole))
    for view in module.body.operations:
        scope, is_function = FunctionScope(view.operation, whole), view.operation.name == "func.func"
        if changed([scope.op]):
            if is_function:
                _verify_ports(scope)
            _verify_ops([scope.op], scope)
        if is_function and verified is None:
            _verify_ops(nested_ops(scope.op)[:-1], scope)
        elif is_function and (in_dispatches or is_public(scope.op)):
            for block in scope.op.regions[0].blocks:
                _verify_ops(changed(block.operations), scope)


def _verify_ops(ops: Iterable[Any], function: FunctionScope) -> None:
    for op in ops:
        for name in _our_names(tuple(op.attributes.keys())):
            _verify(name, Site(op.operation.name, op, op.operation, function))


def _verify_ports(function: FunctionScope) -> None:
    for place, key in ((ARGUMENT, "arg_attrs"), (RESULT, "res_attrs")):
        # The tensor of sizes is last, and other attributes need its symbols.
        for position, port in reversed(list(enumerate(function.op.attributes.get(key, ())))):
            for name in _our_names(tuple(entry.name for entry in port)):
                _verify(name, Site(place, port, function.op, function, position))


@cache
def _our_names(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.startswith(_PREFIX)]


@cache
def _may_stand_on(declaration: Declaration, place: str) -> bool:
    is_port = place in (ARGUMENT, RESULT)
    return (
        place in declaration.places if is_port else any(fnmatchcase(place, op) for op in declaration.places)
    )


def _verify(name: str, site: Site) -> None:
    if (declaration := attributes.DECLARED.get(name)) is None:
        known = [known.removeprefix(_PREFIX) for known in attributes.DECLARED]
        nearest = difflib.get_close_matches(name.removeprefix(_PREFIX), known, n=1)
        hint = f"Did you mean {_PREFIX}{nearest[0]}?" if nearest else "docs/attributes.md lists ours."
        raise CompileError(f"{describe_location(site.op.location)}: there is no attribute {name}. {hint}")
    try:
        if not _may_stand_on(declaration, site.place):
            raise ValueError(f"it belongs on {' or '.join(declaration.places)}, and not on {site.place}")
        value = _read(declaration, site)
        if declaration in RULES and (problem := next(RULES[declaration](value, site), None)):
            raise ValueError(problem)
    except ValueError as error:
        port = f" (on {site.place} {site.position})" if site.place in (ARGUMENT, RESULT) else ""
        raise declaration.refusal(f"{error}{port}", site.holder, site.op.location) from None


def _read(declaration: Declaration, site: Site) -> object:
    attribute = attributes_on(site.holder)[declaration.name]
    function = site.function
    if declaration is attributes.VALID_UPDATES and not function.symbols:
        # Its dispatch is not given the sizes until `skip-padding`.
        caller = function.module.callers.get(symbol_name(function.op), function.op)
        function = FunctionScope(caller, function.module)
    symbols = () if declaration is attributes.SIZES else function.symbols
    if isinstance(declaration, TensorAttribute):
        return declaration.read(attribute, site.types, symbols)
    assert isinstance(declaration, Attribute)
    return declaration.read(attribute, symbols)
