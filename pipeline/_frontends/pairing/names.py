"""Finding the input and the output that each pair names."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.entries import key_of
from pipeline._tensor_ops.tensor import Shape
from pipeline_errors import UsageError
from pipeline_ir import ranges, signature
from pipeline_ir.attributes import CHANGES, DTYPE, MEASURES, NAME, SIZES, SPECIALIZES, STATE
from pipeline_ir.dtypes import DType, dtype_of
from pipeline_ir.traversal import arguments_of, returned_values, symbol_name

# As `pipeline.compile` takes them.
StatePairs = Mapping[str, Any]


class Pair(NamedTuple):
    """In one entry point, which may only read the state or only write it."""

    name: str
    # Positions in what `ports_of` gives.
    input: int | None
    output: int | None


# By entry point.
Pairs = Mapping[str, Sequence[Pair]]


class Port(NamedTuple):
    name: str
    # Among all the function's arguments, or results.
    position: int
    value: ir.Value
    attributes: Mapping[str, ir.Attribute]
    shape: Shape

    @property
    def dtype(self) -> DType:
        return np.dtype(DTYPE.get(self.attributes) or dtype_of(self.value.type.element_type))


def ports_of(function: ir.Operation) -> tuple[list[Port], list[Port]]:
    """The inputs, and the outputs followed by the next value of each input that changes, by its name."""
    symbols = ranges.symbols_in(function)

    def visible(values: Sequence[ir.Value], attributes: list[dict[str, ir.Attribute]]) -> list[Port]:
        ports: list[Port] = []
        for position, (value, own) in enumerate(zip(values, attributes, strict=True)):
            if not any(role.is_on(own) for role in (STATE, SIZES, MEASURES)):
                name, shape = (
                    NAME.get(own) or f"arr_{len(ports)}",
                    ranges.valid_shape(value.type, own, symbols),
                )
                ports.append(Port(name, position, value, own, shape))
        return ports

    inputs = visible(arguments_of(function), signature.argument_attributes(function))
    results = visible(returned_values(function), signature.result_attributes(function))
    changes = sorted(
        (CHANGES.of(x.attributes), n) for n, x in enumerate(results) if CHANGES.is_on(x.attributes)
    )
    outputs = [port for port in results if not CHANGES.is_on(port.attributes)]
    return inputs, outputs + [results[n]._replace(name=inputs[changed].name) for changed, n in changes]


def find_pairs(module: ir.Module, state: StatePairs, keys: Collection[str]) -> Pairs:
    entries = {
        symbol_name(x): ports_of(x) for x in signature.entry_points(module) if not SPECIALIZES.is_on(x)
    }
    pairs: dict[str, list[Pair]] = {entry: [] for entry in entries}
    for key, input_name, output_name in _flattened(state, keys):
        chosen = {entry: ports for entry, ports in entries.items() if key in (None, key_of(entry, keys))}
        for entry, pair in _find_pair(chosen, input_name, output_name).items():
            if pair.input is not None and any(pair.input == other.input for other in pairs[entry]):
                raise UsageError(f"--state {input_name}={output_name}: that input is already paired")
            pairs[entry].append(pair if key is None else pair._replace(name=f"{key}.{pair.name}"))
    return pairs


def _flattened(state: StatePairs, keys: Collection[str]) -> Iterator[tuple[str | None, str, str | int]]:
    """Each pair, after the key of the one model that it is for, if any."""
    if not isinstance(state, Mapping):
        raise UsageError(f"state is a dict from inputs to outputs, as in {{'h': 'next_h'}}, not {state!r}")
    for name, given in state.items():
        is_key = isinstance(given, Mapping) and name in keys
        for input_name, output in given.items() if isinstance(given, Mapping) and is_key else [(name, given)]:
            if not isinstance(input_name, str) or not isinstance(output, str | int):
                raise UsageError(
                    f"state pairs an input's name with an output's name or position, not {input_name!r} "
                    f"with {output!r}" + (f". The models are {', '.join(keys)}" if keys else "")
                )
            yield name if is_key else None, input_name, output


def _find_pair(
    entries: Mapping[str, tuple[list[Port], list[Port]]], input_name: str, output_name: str | int
) -> dict[str, Pair]:
    """An entry point that lacks the input still writes the state, if it has an output of that very name."""
    found, flag = {}, f"--state {input_name}={output_name}"
    for entry, (inputs, outputs) in entries.items():
        read, written = _position(inputs, input_name), _position(outputs, output_name)
        if read is None and written is not None and NAME.get(outputs[written].attributes) != output_name:
            written = None
        if (read, written) != (None, None):
            found[entry] = read, written
    names = [entries[entry][0][read].name for entry, (read, _) in found.items() if read is not None]
    if not names:
        raise UsageError(f"{flag}: no such input. The inputs are {_listed(entries, 0)}")
    if all(written is None for _, written in found.values()):
        raise UsageError(f"{flag}: no such output. The outputs are {_listed(entries, 1)}")
    return {entry: Pair(names[0], *positions) for entry, positions in found.items()}


def _position(ports: Sequence[Port], wanted: str | int) -> int | None:
    """By name, or else by position, as `1`, `-1` or `arr_1`."""
    names = [port.name for port in ports]
    if wanted in names:
        return names.index(str(wanted))
    number = re.fullmatch(r"(?:arr_)?(-?[0-9]{1,9})", str(wanted))
    return int(number[1]) % len(ports) if number and -len(ports) <= int(number[1]) < len(ports) else None


def _listed(entries: Mapping[str, tuple[list[Port], list[Port]]], side: int) -> str:
    return ", ".join(dict.fromkeys(port.name for ports in entries.values() for port in ports[side])) or "none"
