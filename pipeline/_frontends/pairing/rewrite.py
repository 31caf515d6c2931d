"""Turns a function's paired inputs and outputs into state.

    func @main(%x, %h) -> (%y, %next)    becomes    func @main(%x, %state) -> (%y, %next over %state)

A size that only a paired input gave is now measured from the state, before anything else.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.functions import return_of
from pipeline._frontends.common.state import add_state, state_port
from pipeline._frontends.pairing.names import Pair, Port, ports_of
from pipeline._frontends.pairing.storage import Storage, size_name, unknown_symbols
from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.relayout import overlaid, packed, resized, resized_flat, unpacked
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir import ranges, signature, tensors
from pipeline_ir.attributes import CHANGES, CONDITIONS, SHAPE, SPECIALIZES
from pipeline_ir.measured import measure_symbol, read_from_ops
from pipeline_ir.sizes import Dim, Symbol, least, most, padded_shape, symbols_of
from pipeline_ir.traversal import body_of

_Result = tuple[ir.Value, dict[str, ir.Attribute]]


def rewrite(function: ir.Operation, pairs: Sequence[Pair], storage: Mapping[str, Storage]) -> None:
    with ir.InsertionPoint(body_of(function).operations[0]):
        state = {pair.name: add_state(pair.name, *storage[pair.name][:2]) for pair in pairs}
        kept = {
            (pair.name, axis): add_state(size_name(pair.name, axis), np.int32, initial=initial)
            for pair in pairs
            for axis, initial in storage[pair.name].kept_sizes.items()
        }
        _take_sizes(function, pairs, kept)
        inputs, _ = ports_of(function)
        for name, position, _ in pairs:
            if position is not None:
                inputs[position].value.replace_all_uses_with(_read(state[name], inputs[position]))
    _, outputs = ports_of(function)
    following: list[_Result] = []
    with ir.InsertionPoint(return_of(function)):
        for name, _, position in pairs:
            if position is not None:
                following += _next_values(name, state[name], storage[name], outputs[position])
    _drop_ports(function, pairs)
    signature.add_results(function, following)
    read_from_ops(function)


def _take_sizes(
    function: ir.Operation, pairs: Sequence[Pair], kept: Mapping[tuple[str, int], Tensor]
) -> None:
    """Each size that is kept either gives a symbol its value, or must equal what the call's inputs imply."""
    inputs, _ = ports_of(function)
    read = {pair.name: pair.input for pair in pairs if pair.input is not None}
    places = [(name, axis) for name, axis in kept if name in read]
    # A branch has the sizes of its entry point, whatever it makes of them.
    unknown = {} if SPECIALIZES.is_on(function) else unknown_symbols(inputs, pairs)
    sources = {inputs[read[name]].shape[axis]: (name, axis) for name, axis in reversed(places)}
    for symbol, alike in unknown.items():
        if place := sources.get(symbol.size):
            count = kept[place]
            error = (
                f"the state {size_name(*place)} is past {symbol.most}, the most that this entry point takes"
            )
        else:
            assert alike is not None
            count, error = constant(alike.size, np.int32), ""
        measure_symbol(replace(symbol, is_measured=True), partial(_element_of, count), error)
    inputs, _ = ports_of(function)
    for name, axis in places:
        size = inputs[read[name]].shape[axis]
        if not any(sources.get(symbol.size) == (name, axis) for symbol in unknown):
            message = f"the state {size_name(name, axis)} is not what this call needs, which is {size}"
            require(compare("eq", kept[name, axis], constant(size, np.int32)), message)
    if unknown:
        _check_on_device(function, [port for n, port in enumerate(inputs) if n not in read.values()])


def _check_on_device(function: ir.Operation, inputs: Sequence[Port]) -> None:
    """What depends on a size that is now measured, the host can no longer check ahead of a call."""
    conditions, ports = ranges.conditions_of(function), signature.argument_attributes(function)
    fresh: dict[Dim, Symbol] = {}
    for port in inputs:
        for axis, size in enumerate(port.shape):
            if _is_measured(size) and size not in fresh:
                slot, name = len(ranges.symbols_in(function)) + len(fresh), size_name(port.name, axis)
                fresh[size] = Symbol(slot, name, max(least(size), 0), most(size))
                conditions.append((fresh[size].size - size, f"{name} must be {size}, given the state"))
        if any(size in fresh for size in port.shape):
            SHAPE.set(ports[port.position], tuple(fresh[x].size if x in fresh else x for x in port.shape))
    signature.set_argument_attributes(function, ports)
    ranges.set_symbols(function, (*ranges.symbols_in(function), *fresh.values()))
    CONDITIONS.remove(function)
    for size, message in conditions:
        if _is_measured(size):
            require(compare("eq", constant(size, np.int32), 0), message)
        else:
            ranges.add_condition(function, size, message)


def _element_of(scalar: Tensor) -> ir.Value:
    return scalar.unchecked_at().value


def _is_measured(size: Dim) -> bool:
    return any(symbol.is_measured for symbol in symbols_of(size))


def _read(state: Tensor, port: Port) -> ir.Value:
    corner = Tensor(resized(state.value, padded_shape(port.shape)), state.dtype, port.shape)
    return resized_flat(packed(corner), port.value.type.shape)


def _next_values(name: str, state: Tensor, storage: Storage, port: Port) -> list[_Result]:
    """The state, with the output over its corner, and then each size that is kept."""
    sizes = []
    for axis in storage.kept_sizes:
        size, limit = port.shape[axis], storage.shape[axis]
        message = (
            f"the state {name} would grow past {limit} along axis {axis}. Compile it with a larger range"
        )
        require_at_most(size, limit, message)
        sizes.append((constant(size, np.int32).padded, state_port(size_name(name, axis), np.int32)))
    corner = list(map(min, padded_shape(port.shape), state.shape))
    value = overlaid(unpacked(port.value, state.dtype, port.shape), resized(state.value, corner))
    if corner != list(state.shape):
        value = tensors.insert_slice(value, state.value, [0] * state.rank, corner)
    return [(value, state_port(name, state.dtype)), *sizes]


def _drop_ports(function: ir.Operation, pairs: Sequence[Pair]) -> None:
    (inputs, outputs), end = ports_of(function), return_of(function)
    arguments, attributes = signature.argument_attributes(function), signature.result_attributes(function)
    read = {pair.input for pair in pairs if pair.input is not None}
    written = {outputs[pair.output].position for pair in pairs if pair.output is not None}
    results = []
    for position, (value, port) in enumerate(zip(end.operands, attributes, strict=True)):
        if position not in written and (changed := CHANGES.get(port)) not in read:
            if changed is not None:
                CHANGES.set(port, changed - sum(n < changed for n in read))
            results.append((value, port))
    with ir.InsertionPoint(end), end.location:
        ir.Operation.create("func.return", operands=[value for value, _ in results])
    end.erase()
    for position in sorted((inputs[n].position for n in read), reverse=True):
        body_of(function).erase_argument(position)
        del arguments[position]
    signature.update_type(function)
    signature.set_argument_attributes(function, arguments)
    signature.set_result_attributes(function, [port for _, port in results])
