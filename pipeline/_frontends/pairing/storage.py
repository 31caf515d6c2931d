"""The shape of each piece of state. It has room for the largest input, and a call uses one corner of it.

Along an axis on which each output is as long as its input, such as a batch, a call says how much it uses.
Along any other, such as that of a cache that grows, the size is state too.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from torch_mlir import ir

from pipeline._frontends.common.entries import key_of
from pipeline._frontends.pairing.names import Pair, Pairs, Port, ports_of
from pipeline._tensor_ops.tensor import Shape
from pipeline._units import format_type
from pipeline_errors import CompileError, UsageError
from pipeline_ir import signature
from pipeline_ir.attributes import BRANCH, STATE
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import Size, Symbol, is_ranged, least, most, span, symbols_of
from pipeline_ir.traversal import functions_by_name


class Storage(NamedTuple):
    dtype: DType
    shape: Shape
    # By axis: the first value of each size that is kept.
    kept_sizes: Mapping[int, int]


class _Use(NamedTuple):
    entry: str
    input: Port | None
    output: Port | None
    # The symbols of the entry point that no other input gives or matches.
    unknown: Collection[Symbol]

    def changes(self, axis: int) -> bool:
        return self.output is not None and (
            not self.input or self.input.shape[axis] != self.output.shape[axis]
        )

    def needs(self, axis: int) -> bool:
        return self.input is not None and any(x in self.unknown for x in symbols_of(self.input.shape[axis]))


def size_name(name: str, axis: int) -> str:
    return f"{name}.shape[{axis}]"


def unknown_symbols(inputs: Sequence[Port], pairs: Sequence[Pair]) -> dict[Symbol, Symbol | None]:
    """Those that a call reads only off the inputs that become state.

    Each has the one other symbol of the same range, if there is one. A model may leave it unsaid that its
    state has the batch size of its input, or say so only inside a branch.
    """
    paired = {pair.input for pair in pairs}
    others = chain.from_iterable(port.shape for n, port in enumerate(inputs) if n not in paired)
    given = {size.symbol for size in others if isinstance(size, Size) and size.symbol}
    unknown = {}
    for symbol in symbols_of(*chain.from_iterable(port.shape for port in inputs)):
        if symbol not in given:
            alike = [other for other in given if span(other.size) == span(symbol.size)]
            unknown[symbol] = alike[0] if len(alike) == 1 else None
    return unknown


def plan_storage(module: ir.Module, pairs: Pairs, keys: Collection[str]) -> dict[str, Storage]:
    functions, uses = functions_by_name(module), defaultdict(list)
    for entry, own in pairs.items():
        inputs, outputs = ports_of(functions[entry])
        unknown = unknown_symbols(inputs, own)
        if unknown and BRANCH.is_on(functions[entry]):
            raise CompileError(
                f"--state: {entry} takes different branches for different sizes, and only its state "
                f"would tell {next(iter(unknown))}. Fix that size, or keep the ranges within one branch"
            )
        unmatched = [symbol for symbol, alike in unknown.items() if alike is None]
        for name, *positions in own:
            ports = (None if n is None else x[n] for n, x in zip(positions, (inputs, outputs), strict=True))
            uses[name].append(_Use(entry, next(ports), next(ports), unmatched))
    for port in chain.from_iterable(map(signature.argument_attributes, signature.entry_points(module))):
        if STATE.get(port) in uses:
            raise UsageError(f"--state {STATE.of(port)}: the model already has state of that name")
    return {name: _storage(name, own, keys) for name, own in uses.items()}


def _storage(name: str, uses: Sequence[_Use], keys: Collection[str]) -> Storage:
    inputs, outputs = [x.input for x in uses if x.input], [x.output for x in uses if x.output]
    first = inputs[0]
    for port in (*inputs, *outputs):
        if not isinstance(port.value.type, ir.RankedTensorType) or not port.value.type.has_static_shape:
            raise UsageError(f"--state {name}: {port.name} is a {port.value.type}. It needs a tensor's sizes")
    for port in inputs:
        if (port.dtype, len(port.shape)) != (first.dtype, len(first.shape)):
            raise _not_shared(name, first, port)
    for port in outputs:
        if not any(_may_become(port, input_) for input_ in inputs):
            is_alike = (port.dtype, len(port.shape)) == (first.dtype, len(first.shape))
            raise UsageError(
                f"--state {name}={port.name}: the input is {_type_of(first)}, "
                f"but the output is {_type_of(port)}"
                + ". If the state grows, give the input a range with --shape"
                * is_alike
            )
    kept = {}
    for axis in range(len(first.shape)):
        if any(use.changes(axis) for use in uses):
            if len(sizes := {port.shape[axis] for port in (*inputs, *outputs)}) > 1 or is_ranged(sizes):
                kept[axis] = max(min(least(port.shape[axis]) for port in inputs), 0)
        elif any(use.needs(axis) for use in uses):
            raise UsageError(
                f"--state {name}: no other input gives the size of its axis {axis}, and no call changes it. "
                "With --shape, give it a fixed size, or a range that just one axis of the other inputs has"
            )
        else:
            _check_models_agree(name, uses, axis, keys)
    shape = tuple(max(map(most, sizes)) for sizes in zip(*(port.shape for port in inputs), strict=True))
    return Storage(first.dtype, shape, kept)


def _may_become(output: Port, input_: Port) -> bool:
    return (output.dtype, len(output.shape)) == (input_.dtype, len(input_.shape)) and all(
        least(own) <= most(other) and least(other) <= most(own)
        for own, other in zip(output.shape, input_.shape, strict=True)
    )


def _check_models_agree(name: str, uses: Sequence[_Use], axis: int, keys: Collection[str]) -> None:
    """One model's entry points may have batches of different sizes. Between two models that is a mistake."""
    readers = sorted(((x.entry, x.input) for x in uses if x.input), key=lambda x: most(x[1].shape[axis]))
    first, *others = {key_of(entry, keys): port for entry, port in readers}.values()
    for other in others:
        if most(other.shape[axis]) != most(first.shape[axis]):
            raise _not_shared(name, first, other)


def _not_shared(name: str, first: Port, second: Port) -> UsageError:
    return UsageError(
        f"--state {name}: the entry points would share it, but it is {_type_of(first)} in one and "
        f"{_type_of(second)} in another. For state of its own, put a model's pairs under its key"
    )


def _type_of(port: Port) -> str:
    return format_type(port.dtype.name, ["..".join(map(str, dict.fromkeys(span(x)))) for x in port.shape])
