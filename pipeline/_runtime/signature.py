"""Matching a call's arguments with an entry point's inputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from pipeline._artifact.dtypes import numpy_dtype
from pipeline._artifact.formulas import misfit
from pipeline._artifact.manifest import EntryPoint, TensorInfo
from pipeline._runtime.arrays import Array, to_array
from pipeline._runtime.device import DeviceTensor
from pipeline._units import format_type
from pipeline_errors import InputError

Argument = Array | DeviceTensor


def describe(entry: EntryPoint) -> str:
    inputs = ", ".join(f"{tensor.name}: {format_tensor(tensor)}" for tensor in entry.inputs)
    return f"{entry.name}({inputs})"


def format_tensor(tensor: TensorInfo) -> str:
    ranges = {range_.axis: f"{range_.least}..{tensor.shape[range_.axis]}" for range_ in tensor.ranges}
    return format_type(tensor.dtype, [ranges.get(axis, size) for axis, size in enumerate(tensor.shape)])


def list_entries(entries: Sequence[EntryPoint]) -> str:
    """The end of a message about a call that finds no entry point."""
    return "These were compiled:" + "".join(f"\n  {describe(entry)}" for entry in entries)


def find_entry(entries: Sequence[EntryPoint], name: str) -> EntryPoint:
    for entry in entries:
        if entry.name == name:
            return entry
    raise InputError(f"there is no entry point named {name!r}. {list_entries(entries)}")


def match(
    entries: Sequence[EntryPoint], positional: Sequence[object], named: Mapping[str, object]
) -> tuple[EntryPoint, list[Argument]]:
    """The one entry point that these arguments fit, and the arguments in its order."""
    if len(entries) == 1:
        return entries[0], bind(entries[0], positional, named)
    fitting = []
    for entry in entries:
        if _may_fit(entry, positional):
            with suppress(InputError):
                fitting.append((entry, bind(entry, positional, named)))
    # An exact match wins over one that would widen int32 to int64.
    fitting = [fit for fit in fitting if not _widens(fit[0], positional, named)] or fitting
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        names = [entry.name for entry, _ in fitting]
        raise InputError(
            f"these inputs fit {' and '.join(names)}: choose one, as in model[{names[0]!r}](...)"
        )
    given = [_type_of(value) for value in positional]
    given += [f"{name}: {_type_of(value)}" for name, value in named.items()]
    raise InputError(f"no entry point takes ({', '.join(given)}). {list_entries(entries)}")


def bind(entry: EntryPoint, positional: Sequence[object], named: Mapping[str, object]) -> list[Argument]:
    values = in_order(entry, positional, named)
    return [conform(value, tensor) for value, tensor in zip(values, entry.inputs, strict=True)]


def _may_fit(entry: EntryPoint, positional: Sequence[object]) -> bool:
    """A quick test that rules out most entry points before `bind` builds an error message for them."""
    pairs = zip(positional, entry.inputs, strict=False)
    return all(
        tensor.ranges or getattr(value, "shape", tensor.shape) == tensor.shape for value, tensor in pairs
    )


def _widens(entry: EntryPoint, positional: Sequence[object], named: Mapping[str, object]) -> bool:
    pairs = zip(in_order(entry, positional, named), entry.inputs, strict=True)
    return any(
        tensor.dtype == "int64" and str(getattr(value, "dtype", "")).endswith("int32")
        for value, tensor in pairs
    )


def in_order(entry: EntryPoint, positional: Sequence[object], named: Mapping[str, object]) -> list[object]:
    names = [tensor.name for tensor in entry.inputs]
    if len(positional) > len(names):
        raise InputError(f"too many inputs: got {len(positional)} for {describe(entry)}")
    remaining = names[len(positional) :]
    for name in named:
        if name not in remaining:
            problem = "is given twice" if name in names else "does not exist"
            raise InputError(f"input {name!r} {problem} in {describe(entry)}")
    for name in remaining:
        if name not in named:
            raise InputError(f"input {name!r} is missing from the call of {describe(entry)}")
    return [*positional, *(named[name] for name in remaining)]


def conform(value: object, tensor: TensorInfo, noun: str = "input") -> Argument:
    argument = value if isinstance(value, DeviceTensor) else to_array(value, tensor.dtype)
    problem = None if argument.shape == tensor.shape else misfit(tensor, argument.shape)
    # Comparing names accepts either byte order, but is slow, so it comes second.
    if problem is None and (
        argument.dtype == numpy_dtype(tensor.dtype) or argument.dtype.name == tensor.dtype
    ):
        return argument
    if problem is None and (argument.dtype.name, tensor.dtype) == ("int32", "int64"):
        return np.asarray(argument, np.int64)
    raise InputError(
        f"{noun} {tensor.name!r} has the wrong {'type' if problem is None else 'shape'}: "
        f"expected {format_tensor(tensor)}, got {_type_of(argument)}" + (f", so {problem}" if problem else "")
    )


def _type_of(value: object) -> str:
    argument = value if isinstance(value, DeviceTensor) else to_array(value)
    return format_type(argument.dtype.name, argument.shape)
