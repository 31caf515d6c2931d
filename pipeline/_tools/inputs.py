"""The inputs of a command's call: from an `.npz`, or made up from a seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pipeline._artifact.dtypes import numpy_dtype
from pipeline._artifact.formulas import shapes_toward
from pipeline._artifact.manifest import EntryPoint, TensorInfo
from pipeline._runtime.arrays import Array
from pipeline._runtime.npz import retyped
from pipeline._runtime.signature import find_entry, list_entries, match
from pipeline._units import format_type
from pipeline_errors import InputError

_Result = TypeVar("_Result")


def select_entries(entries: Sequence[EntryPoint], name: str | None) -> list[EntryPoint]:
    return list(entries) if name is None else [find_entry(entries, name)]


def bind_arrays(entries: Sequence[EntryPoint], arrays: Mapping[str, Array]) -> tuple[EntryPoint, list[Array]]:
    """The entry point that the arrays of an `.npz` fit, and the arrays in its order."""
    fitting, refusal = [], None
    for entry in entries:
        try:
            fitting.append((entry, _bind(entry, arrays)))
        except InputError as error:
            refusal = error
    if len(fitting) > 1:
        names = " and ".join(entry.name for entry, _ in fitting)
        raise InputError(f"these inputs fit {names}: choose one with --entry")
    if fitting:
        return fitting[0]
    if refusal and len(entries) == 1:
        raise refusal
    given = ", ".join(f"{name}: {format_type(array.dtype, array.shape)}" for name, array in arrays.items())
    raise InputError(f"no entry point takes ({given}). {list_entries(entries)}")


def _bind(entry: EntryPoint, arrays: Mapping[str, Array]) -> list[Array]:
    tensors = {f"arr_{position}": tensor for position, tensor in enumerate(entry.inputs)}
    tensors |= {tensor.name: tensor for tensor in entry.inputs}
    named: dict[str, Array] = {}
    for key, array in arrays.items():
        name = tensors[key].name if key in tensors else key
        if name in named:
            raise InputError(f"input {name!r} is given twice, by its name and by its position")
        named[name] = retyped(array, tensors[key].dtype) if key in tensors else array
    return [np.asarray(argument) for argument in match([entry], (), named)[1]]


def on_seeded_inputs(entry: EntryPoint, seed: int, run: Callable[[list[Array]], _Result]) -> _Result:
    """Runs the largest call, on made-up inputs."""
    inputs = made_up_inputs(entry, shapes_toward(entry, 1), np.random.default_rng(seed))
    try:
        return run(inputs)
    except InputError:
        return run(with_zero_indices(inputs))


def made_up_inputs(
    entry: EntryPoint, shapes: Sequence[tuple[int, ...]], generator: np.random.Generator
) -> list[Array]:
    return [
        np.asarray(_made_up(replace(tensor, shape=shape), generator)).astype(numpy_dtype(tensor.dtype))
        for tensor, shape in zip(entry.inputs, shapes, strict=True)
    ]


def with_zero_indices(inputs: Sequence[Array]) -> list[Array]:
    """For made-up inputs that a model refuses: wide integers are usually indices, and were too large."""
    return [np.zeros_like(array) if _is_index(array.dtype.name) else array for array in inputs]


def _is_index(dtype: str) -> bool:
    return dtype.endswith(("int32", "int64"))


def _made_up(tensor: TensorInfo, generator: np.random.Generator) -> Array:
    if tensor.dtype == "float8_e8m0fnu":
        return np.exp2(generator.integers(-4, 4, tensor.shape))
    if "float" in tensor.dtype:
        return generator.standard_normal(
            tensor.shape, np.float64 if tensor.dtype == "float64" else np.float32
        )
    if _is_index(tensor.dtype) and len(tensor.shape) == 1:
        # This suits positions and offsets.
        return np.arange(tensor.shape[0])
    if _is_index(tensor.dtype) or tensor.dtype == "bool":
        # This suits tokens and masks.
        return generator.integers(0, 2, tensor.shape)
    # Narrowing wraps, so this covers the range of any smaller type.
    return generator.integers(0, 1 << 16, tensor.shape)
