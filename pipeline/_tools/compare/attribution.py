"""What each layer costs in a model that was quantized elsewhere.

Errors add up along a model, so every layer after a bad one looks bad. Here none reaches the next layer:

1. The float model gives the true tensors at the ends of the matched layers.
2. Both models run with those in place of their own. What they compute at a layer's end then differs only by
   that layer, and by the ops between it and the layers before it.
3. The float model runs with one layer's difference added. The error of its outputs is that layer's cost.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from dialect_passes import find_layers
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.errors import Sums, worst
from pipeline._driver.quantizing.runner import Runner
from pipeline._tools.compare.matching import Match, match_sites
from pipeline._tools.compare.overrides import ProbedModel
from pipeline._tools.compare.result import RankedLayer
from pipeline._tools.compare.signatures import Counterpart
from pipeline._tools.compare.sites import Activation, find_sites
from pipeline_ir.dtypes import Array
from pipeline_ir.locations import describe_location, without_folders
from pipeline_ir.values import size_of


class Runnable(NamedTuple):
    """A module with one entry point of fixed shapes, and what compiles it."""

    module: ir.Module
    runner: Runner


@dataclass(frozen=True)
class Attribution:
    layers: list[RankedLayer]
    unmatched: list[str]
    # The error that arises after the last layers.
    rest: float


class _Anchor(NamedTuple):
    """One tensor in both models, and the layer that answers for the difference."""

    layer: str
    original: Activation
    quantized: Activation

    def representable(self, array: Array) -> Array:
        """The nearest that the quantized model's tensor can hold."""
        if (q := self.quantized.parameters) is None:
            return array
        codes = np.clip(np.rint(array / q.scales) + q.zeros, q.low, q.high)
        return np.asarray((codes - q.zeros) * q.scales, np.float32)

    def for_quantized(self, array: Array) -> Array:
        return self.original.reordered(array, self.quantized)

    def for_original(self, array: Array) -> Array:
        return self.quantized.reordered(array, self.original)


def attribute(
    original: Runnable, quantized: Runnable, counterpart: Counterpart, samples: Sequence[Sample]
) -> Attribution:
    """It changes both modules."""
    original.runner.progress("Matching the layers", 0, 0)
    # A table that is only added, such as one of positions, is part of the layer that it is added to.
    layers = [layer for layer in find_layers(original.module) if layer.kind != "table"]
    names = {reader.op: layer.name for layer in layers for reader in layer.readers}
    matches = defaultdict[str, list[Match]](list)
    for pair in match_sites(find_sites(original.module), find_sites(quantized.module)):
        op = pair.original.use.op.op
        matches[names.get(op) or without_folders(describe_location(op.location))].append(pair)
    unmatched = [name for name in dict.fromkeys(names.values()) if name not in matches]
    if not matches:
        return Attribution([], unmatched, 0)
    costs, rest = _measure(original, quantized, _anchors(matches), counterpart, samples)
    stored = {name: pairs[0].quantized for name, pairs in matches.items()}
    rows = [
        RankedLayer(name, position, site.scheme, site.weights.bytes, costs[name])
        for position, (name, site) in enumerate(stored.items())
    ]
    return Attribution(rows, unmatched, rest)


def _anchors(matches: dict[str, list[Match]]) -> list[_Anchor]:
    """Each end, and each start that is in codes, which a skip connection would carry to later layers."""

    def candidates() -> Iterator[_Anchor]:
        for name, pairs in matches.items():
            for ours, theirs in pairs:
                yield _Anchor(name, ours.end, theirs.end)
                if ours.start and theirs.start and theirs.start.parameters:
                    yield _Anchor(name, ours.start, theirs.start)

    anchors, taken = [], set[tuple[int, ir.Value]]()
    for anchor in candidates():
        values = anchor.original.value, anchor.quantized.value
        if taken.isdisjoint(enumerate(values)) and size_of(values[0]) == size_of(values[1]):
            anchors.append(anchor)
            taken.update(enumerate(values))
    return anchors


def _measure(
    original: Runnable,
    quantized: Runnable,
    anchors: Sequence[_Anchor],
    counterpart: Counterpart,
    samples: Sequence[Sample],
) -> tuple[dict[str, float], float]:
    errors = {anchor.layer: [Sums() for _ in counterpart.outputs] for anchor in anchors}
    rest, runner = [Sums() for _ in counterpart.outputs], original.runner
    runner.progress("Compiling both models with probes", 0, 0)
    with ExitStack() as stack:
        ours = ProbedModel(original.module, [x.original.value for x in anchors], runner, stack)
        theirs = ProbedModel(quantized.module, [x.quantized.value for x in anchors], quantized.runner, stack)
        for number, sample in enumerate(samples):
            true = ours.disturbed(sample.inputs, {})
            their_inputs = counterpart.sample(sample).inputs
            given = list(map(_Anchor.representable, anchors, true.values))
            expected = ours.forced(sample.inputs, given)
            actual = theirs.forced(their_inputs, list(map(_Anchor.for_quantized, anchors, given)))
            _add(rest, expected.outputs, counterpart.results(actual.outputs))
            met = list(map(_Anchor.for_original, anchors, theirs.disturbed(their_inputs, {}).values))
            on_true = zip(expected.values, map(_Anchor.for_original, anchors, actual.values), strict=True)
            on_met = zip(ours.forced(sample.inputs, met).values, met, strict=True)
            differences = list(map(_difference, on_true, on_met))
            for done, (layer, sums) in enumerate(errors.items(), number * len(errors)):
                runner.progress("Measuring the layers", done, len(samples) * len(errors))
                own = {at: differences[at] for at, anchor in enumerate(anchors) if anchor.layer == layer}
                _add(sums, true.outputs, ours.disturbed(sample.inputs, own).outputs)
    return {layer: worst(sums) for layer, sums in errors.items()}, worst(rest)


def _difference(on_true: tuple[Array, Array], on_met: tuple[Array, Array]) -> Array:
    """From a layer's float and quantized results on the true inputs, and on those that it really meets.

    The layers after a bad one clip the first if they were calibrated with it, and else the second.
    """
    with np.errstate(all="ignore"):
        first, second = (np.where(theirs == ours, 0, theirs - ours) for ours, theirs in (on_true, on_met))
        second *= np.linalg.norm(on_true[0]) / np.linalg.norm(on_met[0])
        return second if 2 * np.linalg.norm(second) < np.linalg.norm(first) else first


def _add(outputs: Sequence[Sums], expected: Sequence[Array], actual: Sequence[Array]) -> None:
    for sums, *arrays in zip(outputs, expected, actual, strict=True):
        sums.add(*arrays)
