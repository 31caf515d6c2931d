"""Runs the float model on the samples, and leaves on it what `quantize_model` needs to know."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch_mlir import ir

from dialect_passes import Layer, find_layers, forget_calibration, set_statistics
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.observing import Observation, Observer
from pipeline._driver.quantizing.runner import Runner
from pipeline._driver.quantizing.tallies import MomentTally, RangeTally, as_rows
from pipeline._units import format_count
from pipeline_errors import InputError
from pipeline_ir.attributes import MOMENTS
from pipeline_ir.control import graph_ops
from pipeline_ir.locations import describe_location
from pipeline_ir.ranges import symbols_in
from pipeline_ir.signature import entry_points
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import arguments_of
from pipeline_ir.values import shape_of

# Tensors, each with the axis of its channels if those are to be told apart.
_Ranged = Sequence[tuple[ir.Value, int | None]]
# A tally makes wider copies of what it is given.
_ELEMENTS_AT_ONCE = 1 << 22


@dataclass
class _Watched:
    """What is wanted of one value."""

    ranges: RangeTally | None = None
    # By the axes that a layer sums over, with the ops that do.
    moments: dict[tuple[int, ...], tuple[MomentTally, list[ir.Operation]]] = field(default_factory=dict)
    # The layers whose input it is.
    layers: list[str] = field(default_factory=list)
    is_seen: bool = False

    @property
    def tallies(self) -> list[RangeTally | MomentTally]:
        return [*([self.ranges] if self.ranges else []), *(tally for tally, _ in self.moments.values())]


def calibrate(module: ir.Module, samples: Sequence[Sample], runner: Runner, ranged: _Ranged = ()) -> None:
    """Each layer's readers get the moments of their input, and each of `ranged` its statistics."""
    forget_calibration(module)
    with module.context:
        watched = _watch(module, ranged)
    values, records = list(watched), list(watched.values())
    observer = Observer(module, values, samples, runner)
    runs = observer.runs()
    for number, positions in enumerate(runs, 1):
        activity = "Calibrating" + (f" (part {number} of {len(runs)})" if len(runs) > 1 else "")
        for observation in observer.observe(activity, positions):
            for position in observation.arrays:
                _add(observation, position, values[position], records[position])
    with module.context, ir.Location.unknown():
        for value, record in watched.items():
            _write(value, record)
    _warn_of_unseen(records)


def _watch(module: ir.Module, ranged: _Ranged) -> dict[ir.Value, _Watched]:
    """In the order of the program."""
    watched: dict[ir.Value, _Watched] = defaultdict(_Watched)
    for layer in find_layers(module):
        _watch_inputs(layer, watched)
    has_padding = any(map(symbols_in, entry_points(module)))
    for value, axis in ranged:
        if axis is not None or not watched[value].ranges:
            channels = 1 if axis is None else shape_of(value)[axis]
            watched[value].ranges = RangeTally(axis, channels, has_padding=has_padding)
    order = [
        value
        for function in entry_points(module)
        for value in (*arguments_of(function), *(value for op in graph_ops(function) for value in op.results))
    ]
    return {value: watched[value] for value in order if value in watched} | watched


def _watch_inputs(layer: Layer, watched: dict[ir.Value, _Watched]) -> None:
    for reader in layer.readers:
        if reader.activation is None:
            continue
        value, loops = (
            reader.op.operands[reader.activation],
            Structured(reader.op).loop_numbers[reader.activation],
        )
        watched[value].layers.append(layer.name)
        axes = tuple(
            loops.index(loop) for loop in reader.depth_loops[len(reader.tap_loops) :] if loop in loops
        )
        has_channels = math.prod(shape_of(value)[axis] for axis in axes) == reader.channels
        if has_channels and reader.batches == 1 and not reader.is_picked:
            if axes not in watched[value].moments:
                watched[value].moments[axes] = MomentTally(axes, reader.channels), []
            watched[value].moments[axes][1].append(reader.op)


def _add(observation: Observation, position: int, value: ir.Value, record: _Watched) -> None:
    if not (array := observation.arrays[position]).size:
        return
    record.is_seen, is_finite = True, bool(np.isfinite(as_rows(array, ())).all())
    # Infinity is how attention hides a key, and a model may discard its own NaN.
    is_fault = not is_finite and (bool(record.layers) or np.isnan(array).any())
    if is_fault and not all(np.isfinite(output).all() for output in observation.outputs):
        place = (
            f"in the input of {record.layers[0]}"
            if record.layers
            else f"at {describe_location(value.location)}"
        )
        raise InputError(
            f"{observation.sample.name}: the float model's results are not finite. "
            f"{'NaN' if np.isnan(array).any() else 'Infinity'} first shows {place}"
        )
    # Positions along a range of sizes are no channels.
    partial = {axis for axis, size in enumerate(shape_of(value)) if array.shape[axis] != size}
    if record.ranges and partial.intersection(record.ranges.axes):
        record.ranges = None
    record.moments = {axes: kept for axes, kept in record.moments.items() if partial.isdisjoint(axes)}
    for tally in record.tallies:
        for rows in np.array_split(as_rows(array, tally.axes), -(-array.size // _ELEMENTS_AT_ONCE)):
            tally.add(rows, is_finite)


def _write(value: ir.Value, record: _Watched) -> None:
    if record.ranges and (statistics := record.ranges.result()):
        set_statistics(value, statistics)
    while record.moments:
        _, (tally, ops) = record.moments.popitem()
        if moments := tally.result():
            attribute = MOMENTS.form.write(moments)
            for op in ops:
                op.attributes[MOMENTS.name] = attribute


def _warn_of_unseen(records: Iterable[_Watched]) -> None:
    if names := list(
        dict.fromkeys(name for record in records if not record.is_seen for name in record.layers)
    ):
        warnings.warn(
            f"calibration saw no input for {format_count(len(names), 'layer')} "
            f"({', '.join(names[:3])}{', ...' * (len(names) > 3)}), in a loop or a branch, "
            "or where no sample reaches. There, quantizing uses no data, and int8 activations stay dynamic",
            stacklevel=1,
        )
