"""Reads values from inside a model, as it runs on the samples."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from torch_mlir import ir

from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.probes import find_probes, with_extents_found, with_probes, within
from pipeline._driver.quantizing.runner import Runner
from pipeline._reference.interface import read_interfaces
from pipeline._runtime.arrays import Array
from pipeline_ir import sizes
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.values import size_of, type_of

# What one call may return, unless a single value is larger. The host holds a copy.
MOST_BYTES = 1 << 30


class Observation(NamedTuple):
    sample: Sample
    outputs: list[Array]
    # By position among the values, those that this call computed. They have their true shapes.
    arrays: dict[int, Array]


class Observer:
    """Observes tensors of floats or integers. It leaves out those in loops and branches on the data."""

    def __init__(
        self, module: ir.Module, values: Sequence[ir.Value], samples: Sequence[Sample], runner: Runner
    ) -> None:
        self._module, self._values, self._samples, self._runner = module, values, samples, runner
        with module.context:
            largest = _largest_sizes(module, samples)
            found = find_probes(module, values)
            reached = {
                n: probe for n, probe in found.items() if probe.entry in largest and size_of(values[n])
            }
            probes = with_extents_found(module, reached, runner.normalized)
            self._probes = {n: within(probe, largest[probe.entry]) for n, probe in probes.items()}

    def runs(self) -> list[list[int]]:
        """The positions of the values that can be observed, in as few groups as memory allows."""
        groups, room = list[list[int]](), 0
        for number, probe in self._probes.items():
            elements = math.prod(sizes.most(extent.valid) for extent in probe.box)
            size = elements * dtype_of(type_of(self._values[number])).itemsize
            if size > room or not groups:
                groups.append([])
                room = min(MOST_BYTES, self._runner.device.info.memory // 4)
            groups[-1].append(number)
            room -= size
        return groups

    def observe(self, activity: str, positions: Iterable[int] | None = None) -> Iterator[Observation]:
        """One run over the samples. Without `positions`, it observes all that it can."""
        chosen = self._probes if positions is None else positions
        probes = {number: self._probes[number] for number in chosen if number in self._probes}
        results = self._runner.results(with_probes(self._module, probes), self._samples, activity)
        for named, sample in zip(results, self._samples, strict=True):
            outputs = list(named.values())
            own = [number for number, probe in probes.items() if probe.entry == sample.entry]
            start = len(outputs) - len(own)
            arrays = {n: array[0] for n, array in zip(own, outputs[start:], strict=True) if len(array)}
            yield Observation(sample, outputs[:start], arrays)


def _largest_sizes(module: ir.Module, samples: Sequence[Sample]) -> dict[str, list[int]]:
    """For each entry point that has samples, the most that they have in each slot of its tensor of sizes."""
    interfaces, largest = read_interfaces(module), dict[str, list[int]]()
    for sample in samples:
        words = interfaces[sample.entry].size_words(sample.inputs)
        largest[sample.entry] = list(map(max, words, largest.get(sample.entry, words)))
    return largest
