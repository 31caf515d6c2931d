"""Copies of a module whose entry points also return chosen values, without their padding."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from torch_mlir import ir

from pipeline._frontends.common.ranged_entry import shape_attributes
from pipeline._tensor_ops.relayout import masked, packed, resized_flat, with_extents
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import build, ranges, signature, sizes, tensors
from pipeline_ir.attributes import BRANCH, NAME, SHAPE, SPECIALIZES
from pipeline_ir.attributes.records import Box
from pipeline_ir.dtypes import dtype_of, is_float
from pipeline_ir.editing import before, clone_module, retype
from pipeline_ir.measured import read_from_ops
from pipeline_ir.sizes import Dim, Extent, Symbol
from pipeline_ir.traversal import (
    arguments_of,
    body_of,
    functions_by_name,
    symbol_name,
    terminator,
    top_level_ops,
)
from pipeline_ir.values import shape_of, size_of, type_of


class Probe(NamedTuple):
    """A value, by its place, which is the same in every copy of the module."""

    entry: str
    # The entry point, or one of its branches on a size.
    function: str
    # Among the function's arguments, and then the results of its ops.
    position: int
    # Its valid elements.
    box: Box


def find_probes(module: ir.Module, values: Sequence[ir.Value]) -> dict[int, Probe]:
    """By position in `values`, for those outside loops and branches. Each box is still the whole tensor."""
    places = {
        value: (SPECIALIZES.get(function) or symbol_name(function), symbol_name(function), position)
        for function in signature.entry_points(module)
        if not _only_saves_time(function)
        for position, value in enumerate(_values_of(function))
    }
    return {
        number: Probe(*places[value], tuple(map(Extent.whole, shape_of(value))))
        for number, value in enumerate(values)
        if value in places
    }


def with_extents_found(
    module: ir.Module, probes: Mapping[int, Probe], normalize: Callable[[ir.Module], ir.Module]
) -> dict[int, Probe]:
    """Along a range, the valid elements are those that the results need, as `skip-padding` finds them."""
    from pipeline_kernels import needed_extents

    ranged = {name for name, function in functions_by_name(module).items() if ranges.symbols_in(function)}
    if not (unknown := {number: probe for number, probe in probes.items() if probe.function in ranged}):
        return dict(probes)
    with _copy_of(module, unknown) as (copy, values):
        for name in ranged:
            own = [number for number, probe in unknown.items() if probe.function == name]
            signature.add_results(functions_by_name(copy)[name], [(values[n], _name(n)) for n in own])
    boxes = needed_extents(normalize(copy), {_label(number) for number in unknown})
    found = {number: probe._replace(box=boxes[_label(number)]) for number, probe in unknown.items()}
    branched = {
        symbol_name(function) for function in signature.entry_points(module) if BRANCH.is_on(function)
    }
    return {
        number: probe
        for number, probe in {**probes, **found}.items()
        if all(sizes.most(extent.valid) for extent in probe.box)
        # An entry point's results cannot take their shapes from what only one of its branches measures.
        and not (probe.function in branched and any(symbol.is_measured for symbol in _symbols(probe.box)))
    }


def within(probe: Probe, largest: Sequence[int]) -> Probe:
    """For calls whose sizes are at most these, so that its copy takes no more memory than they need."""

    def limited(symbol: Symbol) -> Dim:
        return symbol.size if symbol.is_measured else sizes.minimum(symbol.size, largest[symbol.slot])

    box = (
        Extent.of((n, sizes.substitute(valid, limited)) for n, valid in axis.subaxes) for axis in probe.box
    )
    return probe._replace(box=tuple(box))


def with_probes(module: ir.Module, probes: Mapping[int, Probe]) -> ir.Module:
    """Each probe is one more output of its entry point, in order, with a new first axis.

    That has a size of 1, or of 0 in a call that takes another branch.
    """
    with _copy_of(module, probes) as (copy, values):
        functions = functions_by_name(copy)
        bodies = {
            function: SPECIALIZES.get(function) or symbol_name(function)
            for function in signature.entry_points(copy)
        }
        for function, entry in list(bodies.items()):
            with before(terminator(body_of(function))):
                results = [
                    _result(function, functions[probe.function], probe, values[number], _name(number))
                    for number, probe in probes.items()
                    if probe.entry == entry
                ]
            signature.add_results(function, results)
            _fill_padding(function)
            read_from_ops(function)
    return copy


def _fill_padding(function: ir.Operation) -> None:
    """A box may be too large, as behind an opaque op. It then shows NaN, and not what some memory held."""
    for argument, port in zip(arguments_of(function), signature.argument_attributes(function), strict=True):
        if shape := SHAPE.get(port, ranges.symbols_in(function)):
            retype(argument, argument.type, partial(_with_filler, math.prod(shape)))


def _with_filler(count: Dim, argument: ir.Value, type_: ir.Type) -> ir.Value:
    element, size = type_of(argument), size_of(argument)
    flat = Tensor(tensors.reshape(argument, [size]), dtype_of(element), [Extent.of([(size, count)])])
    return tensors.reshape(masked(flat, math.nan if is_float(element) else 0).padded, type_.shape)


def _result(
    function: ir.Operation, owner: ir.Operation, probe: Probe, value: ir.Value, name: dict[str, ir.Attribute]
) -> tuple[ir.Value, dict[str, ir.Attribute]]:
    """All branches have the same results. Only the entry point's give the shape, and have room for any."""
    symbols, is_entry = ranges.symbols_in(function), symbol_name(function) == probe.entry
    shape = [extent.valid for extent in probe.box]
    stated = [1, *shape]
    if is_entry and (branch := BRANCH.get(owner, symbols)):
        in_any_call = (sizes.substitute(size, lambda symbol: symbols[symbol.slot].size) for size in shape)
        clamped = (
            sizes.maximum(sizes.minimum(x, sizes.most(y)), 0) for x, y in zip(in_any_call, shape, strict=True)
        )
        stated = [branch.selector, *clamped]
    room = [sizes.most(size) if is_entry or function == owner else 1 for size in stated]
    if function != owner:
        filler = build.fill(room, build.scalar(0, type_of(value)))
        return filler, name | shape_attributes(stated if is_entry else room)
    tensor = Tensor(value, dtype_of(type_of(value)), probe.box)
    return resized_flat(packed(with_extents(tensor, shape)), room), name | shape_attributes(stated)


@contextmanager
def _copy_of(
    module: ir.Module, probes: Mapping[int, Probe]
) -> Iterator[tuple[ir.Module, dict[int, ir.Value]]]:
    with module.context, ir.Location.unknown():
        copy = clone_module(module)
        for function in filter(_only_saves_time, signature.entry_points(copy)):
            function.erase()
        values = {symbol_name(function): _values_of(function) for function in signature.entry_points(copy)}
        yield copy, {number: values[probe.function][probe.position] for number, probe in probes.items()}


def _only_saves_time(function: ir.Operation) -> bool:
    """Whether it takes over some calls of an entry point, which would give the same results."""
    return SPECIALIZES.is_on(function) and not BRANCH.is_on(function)


def _values_of(function: ir.Operation) -> list[ir.Value]:
    return [*arguments_of(function), *(result for op in top_level_ops(function) for result in op.results)]


def _symbols(box: Box) -> Sequence[Symbol]:
    return sizes.symbols_of(*(extent.valid for extent in box))


def _label(number: int) -> str:
    return f"probe {number}"


def _name(number: int) -> dict[str, ir.Attribute]:
    return NAME.entry(_label(number))
