"""Decides all casts of a module while it still has its statistics, and what they change in the weights."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from torch_mlir import ir

from dialect_passes._quantizer.layers import Layer, Reader, find_layers
from dialect_passes._quantizer.observed import input_moments, statistics_of
from dialect_passes._quantizer.recipe import Recipe, Scheme
from dialect_passes._quantizer.static.casts import parameters_of, write_casts
from dialect_passes._quantizer.static.chains import find_chains
from dialect_passes._quantizer.static.epilogue import Epilogue, read_epilogue
from dialect_passes._quantizer.static.gains import amplified, find_gains
from dialect_passes._quantizer.static.groups import Group, find_groups
from dialect_passes._quantizer.static.inputs import Input, inputs_of
from dialect_passes._quantizer.static.ranges import Seen, choose_range, obstacle
from dialect_passes._quantizer.static.steps import Access, Read
from dialect_passes._quantizer.storing import Rounded, erase_unused
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir.attributes.calibration import Moments, Statistics
from pipeline_ir.dtypes import Array
from pipeline_ir.quantization import Quantization
from pipeline_ir.remembering import unchanging
from pipeline_ir.values import shape_of

# How much of the differences between channels the weights take over.
_STRENGTHS = {Scheme.W8A8: 1.0, Scheme.W4A8: 0.6}
# That of a channel whose weights are all zero, which is divided by.
_LEAST_IMPORTANCE = 1e-9


def values_to_observe(module: ir.Module, recipe: Recipe) -> list[tuple[ir.Value, int | None]]:
    """The tensors whose statistics a recipe needs, each with the axis of its channels.

    They serve any other recipe with int8 activations too.
    """
    if not recipe.quantizes_activations:
        return []
    layers = find_layers(module)
    with module.context, unchanging():
        inputs = [found for layer in layers for found in inputs_of(layer)]
        return list((find_chains(inputs, inputs).rounded | {x.value: x.axis for x in inputs}).items())


class StaticPlan:
    """Empty for a module without statistics. `declined` tells why an input of a layer is not static."""

    def __init__(self, schemes: Mapping[Layer, Scheme]) -> None:
        self.declined: dict[Layer, Declined] = {}
        self._schemes = schemes
        self._seen: dict[ir.Value, Statistics] = {}
        self._parameters: dict[ir.Value, Quantization] = {}
        self._inputs: dict[Reader, Input] = {}
        self._epilogues: dict[Reader, Epilogue] = {}
        self._rounded: list[ir.Value] = []
        if any(scheme.quantizes_activations for scheme in schemes.values()):
            with unchanging():
                self._decide([found for layer in schemes for found in inputs_of(layer)])

    def is_static(self, reader: Reader) -> bool:
        return reader in self._inputs

    def input_factors(self, layer: Layer) -> Array | None:
        """What the weights of each input channel are multiplied by. The layer reads its input over that."""
        found = self._inputs.get(layer.readers[0])
        if found is None or not (parameters := self._parameters[found.value]).axes:
            return None
        return (parameters.scales / parameters.scales.max()).ravel()

    def moments(self, layer: Layer) -> Moments | None:
        """Those of the input that the adjusted weights multiply."""
        moments, factors = input_moments(layer), self.input_factors(layer)
        if moments is None or factors is None:
            return moments
        blocks = factors.astype(np.float32).reshape(len(moments.second), -1)
        second = moments.second / blocks[:, :, None] / blocks[:, None, :]
        return Moments(moments.mean / blocks.ravel(), second, moments.count)

    def adjusted(self, layer: Layer) -> Layer:
        """The layer with the weights that are to be rounded."""
        weights, factors = self._folded(layer), self.input_factors(layer)
        if factors is not None:
            weights = _by_channel(weights, layer.readers[0]) * _spread(factors, layer.readers[0])
        return replace(layer, weights=weights.reshape(layer.weights.shape))

    def correct_bias(self, adjusted: Layer, rounded: Rounded) -> None:
        """Makes up for what rounding the weights adds to the mean of each result."""
        factors = self.input_factors(adjusted)
        for reader in (reader for reader in adjusted.readers if reader in self._epilogues):
            found = self._inputs[reader]
            seen, epilogue = self._seen[found.value], self._epilogues[reader]
            if seen.mean is not None and seen.axis == found.axis is not None:
                errors = _by_channel(adjusted.matrix() - rounded.matrix(), reader)
                mean = _spread(seen.mean if factors is None else seen.mean / factors, reader)
                shift = (errors.sum(2, keepdims=True) * mean).sum(3).ravel()
                self._epilogues[reader] = replace(epilogue, bias=epilogue.bias + shift)

    def write(self) -> None:
        unused = write_casts(self._parameters, self._rounded, self._inputs.values())
        unused += [value for epilogue in self._epilogues.values() for value in epilogue.fold()]
        erase_unused(unused)

    def _decide(self, inputs: list[Input]) -> None:
        wanted = [found for found in inputs if self._schemes[found.layer].quantizes_activations]
        if not any(statistics_of(found.value) for found in inputs):
            return
        for found in wanted:
            if declined := self._look_up(found.value):
                self.declined[found.layer] = declined
            else:
                self._inputs[found.reader] = found
        chains = find_chains(inputs, list(self._inputs.values()))
        rounded = [value for value in chains.rounded if not self._look_up(value)]
        axes = {value: seen.axis for value, seen in self._seen.items()}
        readers: dict[ir.Value, list[Input]] = defaultdict(list)
        for found in self._inputs.values():
            readers[found.value].append(found)
            if found.axis != axes[found.value] or not self._may_scale(found.layer):
                axes[found.value] = None
            if epilogue := read_epilogue(found.reader, may_scale=len(found.layer.readers) == 1):
                self._epilogues[found.reader] = epilogue
        parts = {part.values[0]: part for part in find_groups(axes, chains.moves)}
        for group in find_groups(axes, [*chains.moves, *self._ties()]):
            gains = find_gains([parts[value] for value in group.values if value in parts], self._seen)
            self._decide_group(group, gains, [found for value in group.values for found in readers[value]])
        self._rounded = [value for value in rounded if value in self._parameters]

    def _look_up(self, value: ir.Value) -> Declined | None:
        if (seen := statistics_of(value)) is None:
            return Declined("calibration has not seen it")
        if (declined := obstacle(seen)) is None:
            self._seen[value] = seen
        return declined

    def _may_scale(self, layer: Layer) -> bool:
        """Whether every reader of the weights can divide its input by the same factors."""
        inputs = [self._inputs.get(reader) for reader in layer.readers]
        shapes = {(reader.batches, reader.channels) for reader in layer.readers}
        return len(shapes) == 1 and all(found and found.axis is not None for found in inputs)

    def _ties(self) -> Iterator[tuple[Read, ir.Value]]:
        """The inputs of such a layer, as if each were moved from the one before."""
        for layer in filter(self._may_scale, self._schemes):
            for first, second in pairwise(self._inputs[reader] for reader in layer.readers):
                if first.axis is not None and second.axis is not None:
                    yield Read(first.value, Access.STORED, {first.axis: second.axis}), second.value

    def _decide_group(self, group: Group, gains: Mapping[ir.Value, float], inputs: Sequence[Input]) -> None:
        strength = min((_STRENGTHS[self._schemes[found.layer].fine] for found in inputs), default=1)
        seen = {value: amplified(self._seen[value], gain) for value, gain in gains.items()}
        chosen = choose_range(_merged(group, seen), self._importance(group, inputs), strength)
        if isinstance(chosen, Declined):
            for found in inputs:
                self.declined[found.layer] = chosen
                del self._inputs[found.reader]
                self._epilogues.pop(found.reader, None)
        else:
            self._parameters |= parameters_of(group, chosen, gains)

    def _importance(self, group: Group, inputs: Iterable[Input]) -> Array:
        """The root of the squares of each channel's weights, where each layer counts alike."""
        totals, counts = np.zeros(group.width), np.zeros(group.width)
        for found in inputs if group.places else ():
            weights = _by_channel(self._folded(found.layer), found.reader)
            squares = np.einsum("brtc,brtc->bc", weights, weights, dtype=np.float64).ravel()
            totals[group.channels(found.value)] += squares / (squares.mean() or 1)
            counts[group.channels(found.value)] += 1
        return np.maximum(np.sqrt(np.where(counts, totals, 1)), _LEAST_IMPORTANCE)

    def _folded(self, layer: Layer) -> Array:
        epilogue = self._epilogues.get(layer.readers[0])
        if epilogue is None or (epilogue.factors == 1).all():
            return layer.matrix()
        return layer.matrix() * epilogue.factors[:, None].astype(np.float32)


def _by_channel(matrix: Array, reader: Reader) -> Array:
    """As [batches, rows, taps, channels]."""
    return matrix.reshape(reader.batches, len(matrix) // reader.batches, -1, reader.channels)


def _spread(numbers: Array, reader: Reader) -> Array:
    """A number for each input channel, to broadcast over such weights."""
    return numbers.astype(np.float32).reshape(reader.batches, 1, 1, reader.channels)


def _merged(group: Group, statistics: Mapping[ir.Value, Statistics]) -> Seen:
    """The pixels of an image go together, and so do the tokens of a text. So a batch's items are counted."""
    (least, most, squares), count = np.zeros((3, group.width)), np.ones(group.width)
    centres, counts = [np.zeros(0)], [np.zeros(0)]
    for value in group.values:
        seen, channels = statistics[value], group.channels(value)
        least[channels] = np.minimum(least[channels], seen.least if group.places else seen.least.min())
        most[channels] = np.maximum(most[channels], seen.most if group.places else seen.most.max())
        known = np.inf if seen.squares is None or not group.places else seen.squares
        squares[channels] = np.maximum(squares[channels], known)
        together = abs(math.prod(shape_of(value)[1:]))
        elements = np.inf if seen.counts is None else seen.counts.sum()
        count[channels] = np.maximum(count[channels], elements / max(together, len(seen.least)))
        if seen.centres is not None and seen.counts is not None:
            centres.append(seen.centres)
            counts.append(seen.counts)
    # Clipping needs to know all the tensors.
    is_whole = len(centres) > len(group.values)
    histogram = (np.concatenate(parts if is_whole else parts[:1]) for parts in (centres, counts))
    return Seen(least, most, np.sqrt(squares), count, *histogram)
