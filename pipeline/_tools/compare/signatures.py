"""Calling a quantized model as its float original is called."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline._artifact.dtypes import numpy_dtype
from pipeline._artifact.manifest import EntryPoint, TensorInfo
from pipeline._driver.quantizing.batches import Sample
from pipeline._runtime.arrays import Array
from pipeline._runtime.signature import format_tensor
from pipeline._units import format_count
from pipeline_errors import UsageError


@dataclass(frozen=True)
class Counterpart:
    """The quantized model's entry point for one of the float model."""

    original: EntryPoint
    entry: EntryPoint
    # For each of the original's, the position of its own.
    inputs: Sequence[int]
    outputs: Sequence[int]

    def sample(self, sample: Sample) -> Sample:
        arrays = dict(zip(self.inputs, sample.inputs, strict=True))
        inputs = [_encoded(arrays[position], port) for position, port in enumerate(self.entry.inputs)]
        return sample._replace(entry=self.entry.name, inputs=inputs)

    def results(self, results: Sequence[Array]) -> list[Array]:
        """In the original's order, and as floats where it gives floats."""
        return [
            _decoded(results[position], self.entry.outputs[position], port)
            for position, port in zip(self.outputs, self.original.outputs, strict=True)
        ]


def counterparts(originals: Sequence[EntryPoint], others: Sequence[EntryPoint]) -> dict[str, Counterpart]:
    """By the name of the original. Entry points, inputs and outputs pair up by name, and else in order."""
    positions = _paired([entry.name for entry in originals], [entry.name for entry in others], "entry point")
    return {
        original.name: _counterpart(original, others[position])
        for original, position in zip(originals, positions, strict=True)
    }


def _counterpart(original: EntryPoint, entry: EntryPoint) -> Counterpart:
    if len(original.inputs) != len(entry.inputs):
        raise _misfit("input", *([port.name for port in own.inputs] for own in (original, entry)))
    inputs = _paired_ports(original.inputs, entry.inputs, "input")
    return Counterpart(original, entry, inputs, _paired_ports(original.outputs, entry.outputs, "output"))


def _paired_ports(originals: Sequence[TensorInfo], others: Sequence[TensorInfo], noun: str) -> list[int]:
    positions = _paired([port.name for port in originals], [port.name for port in others], noun)
    for original, other in zip(originals, (others[position] for position in positions), strict=True):
        holds_floats = _is_float(other) or bool(other.scale and not original.scale)
        # A range that the data decides may have another bound.
        is_sized = noun == "input" or not (original.ranges and other.ranges)
        if _is_float(original) != holds_floats or (is_sized and original.shape != other.shape):
            raise UsageError(
                f"the models have different signatures: the float one's {noun} {original.name} is "
                f"{format_tensor(original)}, and the quantized one's {other.name} is {format_tensor(other)}"
            )
    return positions


def _paired(originals: Sequence[str], others: Sequence[str], noun: str) -> list[int]:
    """For each of the originals, its position among the others. Those may be more, if all have names."""
    if list(originals) == list(others):
        return list(range(len(others)))
    if not set(originals) <= set(others) and len(originals) != len(others):
        raise _misfit(noun, originals, others)
    left = (position for position, name in enumerate(others) if name not in originals)
    return [others.index(name) if name in others else next(left) for name in originals]


def _misfit(noun: str, originals: Sequence[str], others: Sequence[str]) -> UsageError:
    return UsageError(
        f"the models have different signatures: the float one has {format_count(len(originals), noun)} "
        f"({', '.join(originals)}), and the quantized one has {len(others)} ({', '.join(others)})"
    )


def _is_float(port: TensorInfo) -> bool:
    return "float" in port.dtype


def _encoded(array: Array, port: TensorInfo) -> Array:
    if port.scale and "float" in array.dtype.name:
        limits = np.iinfo(port.dtype)
        array = np.clip(np.rint(array / port.scale) + port.zero_point, limits.min, limits.max)
    return array.astype(numpy_dtype(port.dtype))


def _decoded(array: Array, port: TensorInfo, original: TensorInfo) -> Array:
    is_coded = _is_float(original) and not _is_float(port)
    return (array.astype(np.float32) - port.zero_point) * port.scale if is_coded else array
