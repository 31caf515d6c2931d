"""Functions that take over some of an entry point's calls, such as those of one token.

Such a function is fused and planned for its own sizes. It has the entry point's arguments and results.
Either its sizes are fixed, or it is a branch, which computes something else and has ranges of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch_mlir import ir

from pipeline_ir import ranges, signature, sizes
from pipeline_ir.attributes import BRANCH, SPECIALIZES
from pipeline_ir.sizes import Dim, Symbols
from pipeline_ir.traversal import arguments_of, symbol_name
from pipeline_ir.values import shape_of


def with_specializations(module: ir.Module) -> list[list[ir.Operation]]:
    """Each entry point, followed by its specializations."""
    functions = signature.entry_points(module)
    return [
        [entry, *(function for function in functions if SPECIALIZES.get(function) == symbol_name(entry))]
        for entry in functions
        if not SPECIALIZES.is_on(entry)
    ]


def selectors_among(entry: ir.Operation, specializations: Sequence[ir.Operation]) -> list[Dim]:
    """For the entry point and each specialization, a size that is 1 in the calls that it takes, else 0."""
    branches = [BRANCH.get(body, ranges.symbols_in(entry)) for body in (entry, *specializations)]
    if all(branches):
        return [branch.selector for branch in branches if branch]
    own = [
        sizes.maximum(1 - sum(abs(size - fixed) for size, fixed in _fixed_sizes(entry, specialization)), 0)
        for specialization in specializations
    ]
    return [1 - sum(own), *own]


def ranged_bodies(module: ir.Module) -> Iterator[tuple[ir.Operation, Symbols]]:
    """Each entry point and branch that has ranges, with those of the calls that it takes."""
    for entry, *specializations in with_specializations(module):
        if BRANCH.is_on(entry):
            branches = (
                (body, BRANCH.get(body, ranges.symbols_in(entry))) for body in (entry, *specializations)
            )
            yield from ((body, branch.symbols) for body, branch in branches if branch)
        elif symbols := _symbols_left(entry, specializations):
            yield entry, symbols


def _symbols_left(entry: ir.Operation, specializations: Sequence[ir.Operation]) -> Symbols:
    """The entry point's symbols. If a specialization takes their least size, the range starts above it."""
    symbols = ranges.symbols_in(entry)
    if len(symbols) != 1 or (only := symbols[0]).least + 1 == only.most:
        return symbols
    is_taken = any(
        (only.size, only.least) in _fixed_sizes(entry, specialization) for specialization in specializations
    )
    return (replace(only, least=only.least + is_taken),)


def _fixed_sizes(entry: ir.Operation, specialization: ir.Operation) -> set[tuple[Dim, int]]:
    symbols = ranges.symbols_in(entry)
    arguments = zip(
        arguments_of(entry), signature.argument_attributes(entry), arguments_of(specialization), strict=False
    )
    return {
        pair
        for value, attributes, fixed in arguments
        for pair in zip(ranges.valid_shape(value.type, attributes, symbols), shape_of(fixed), strict=True)
    }
