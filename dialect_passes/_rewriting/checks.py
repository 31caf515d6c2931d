"""Checks of what a pattern has built, before MLIR or another pattern can trip over it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from torch_mlir import ir

from dialect_passes._rewriting.pattern import Remark, Replacement
from pipeline_errors import CompileError
from pipeline_ir.build import DYNAMIC, create
from pipeline_ir.context import describe_error
from pipeline_ir.locations import describe_location, place_in_plugin
from pipeline_ir.opaque import is_opaque
from pipeline_ir.traversal import dependencies

_Result = TypeVar("_Result")


def call_pattern(pattern: str, step: Callable[..., _Result], op: ir.Operation, *match: Any) -> _Result:
    """Its `match` or its `rewrite`. On an opaque op, whatever it raises becomes a named error."""
    try:
        return step(op, *match)
    except Exception as error:  # It is the plugin's own code that runs.
        if not is_opaque(op):
            raise
        raise CompileError(
            f"{describe_location(op.location)}: the pattern {pattern} failed on {op.name}"
            f"{place_in_plugin(error)}: {type(error).__name__}: {error}"
        ) from error


def check_not_erased(op: ir.Operation, remark: Remark) -> None:
    """In C++ a pattern replaces its op itself, so this is a common slip."""
    try:
        op.name  # noqa: B018  The bindings have no other test.
    except RuntimeError:
        raise CompileError(
            f"{remark.location}: the rewrite of {remark.pattern} erased its op. Return the new values instead"
        ) from None


def checked_replacement(values: Any, op: ir.Operation, pattern: str) -> Replacement:
    """A lowering may know a size for which its opaque op has a `?`, or the reverse. That gets a cast."""
    if isinstance(values, Mapping):
        return values
    if not _fits(values, op):
        problem = (
            f"must return a list with a value for each result of {op.name}, other than that result itself"
        )
        raise _error(op, pattern, problem)
    if not is_opaque(op):
        return list(values)
    pairs = list(zip(values, op.results.types, strict=True))
    for new, type_ in pairs:
        if new.type != type_ and not _can_cast(new.type, type_):
            raise _error(op, pattern, f"gives a {new.type} where {op.name} has a {type_}")
    return [new if new.type == type_ else create("tensor.cast", type_, [new]) for new, type_ in pairs]


def check_lowering(built: Sequence[ir.Operation], op: ir.Operation, pattern: str) -> None:
    for new in built:
        if any(value in list(op.results) for value in dependencies(new)):
            raise _error(op, pattern, f"reads a result of the {op.name} that it replaces")
        try:
            new.verify()
        except ir.MLIRError as error:
            cause = describe_error(error).removeprefix(f"{describe_location(op.location)}: ")
            raise _error(op, pattern, f"lowers {op.name} to invalid IR: {cause}") from None


def _fits(values: Any, op: ir.Operation) -> bool:
    """MLIR would abort on any other replacement."""
    if isinstance(values, ir.Value) or not hasattr(values, "__len__") or len(values) != len(op.results):
        return False
    return all(isinstance(new, ir.Value) and new != old for new, old in zip(values, op.results, strict=True))


def _can_cast(given: ir.Type, wanted: ir.Type) -> bool:
    if not isinstance(given, ir.RankedTensorType) or not isinstance(wanted, ir.RankedTensorType):
        return False
    agree = all(a == b or DYNAMIC in (a, b) for a, b in zip(given.shape, wanted.shape, strict=False))
    return agree and given.rank == wanted.rank and given.element_type == wanted.element_type


def _error(op: ir.Operation, pattern: str, problem: str) -> CompileError:
    return CompileError(f"{describe_location(op.location)}: the rewrite of {pattern} {problem}")
