"""A float model against one that was quantized elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import EntryPoint
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Calibration, Options
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.costs import MOST_SAMPLES, affordable_samples
from pipeline._driver.quantizing.samples import entries_of
from pipeline._driver.quantizing.splits import Subset, by_entry, spread
from pipeline._frontends.common.shapes import for_each_model
from pipeline._tensor_ops.stated_scales import stating_scales
from pipeline._tools.compare.attribution import Attribution, Runnable, attribute
from pipeline._tools.compare.result import Comparison, RankedLayer, ranked
from pipeline._tools.compare.running import (
    compare_outputs,
    example_inputs,
    given_inputs,
    imported,
    is_artifact,
    seeded_inputs,
)
from pipeline._tools.compare.signatures import Counterpart, counterparts
from pipeline._units import format_count, format_share
from pipeline.runtime import Device
from pipeline_errors import PipelineError
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import symbol_name

# One layer cannot cost so many times the whole error, unless another undoes what it does.
_UNDONE = 4
# An error that f32's own rounding may cause.
_NOISE = 1e-5
_NAMES_SHOWN = 8

_Model = Compilation | Artifact


def compare_models(
    original: Any, quantized: Any, options: Options, device: Device, given: Calibration | None, seed: int
) -> Comparison:
    sources = {"the float model": original, "the quantized model": quantized}

    def opened(role: str, shapes: Sequence[Mapping[Any, Any]]) -> _Model:
        if is_artifact(source := sources[role]):
            return source if isinstance(source, Artifact) else Artifact.read(source)
        precision = "f32" if role == "the float model" else options.precision
        return imported(source, replace(options, shapes=shapes, precision=precision), device)

    ours, theirs = for_each_model(sources, options.shapes, opened).values()
    pairs = counterparts(_entries(ours), _entries(theirs))
    inputs = None if given is None else given_inputs(given, _entries(ours), options.progress)
    examples = example_inputs(ours) if isinstance(ours, Compilation) else None
    artifact = _compiled(ours)
    inputs = inputs or examples or seeded_inputs(artifact, device, seed)
    comparison = compare_outputs(artifact, _compiled(theirs), pairs, inputs, device, options.progress)
    if isinstance(ours, Artifact) or isinstance(theirs, Artifact):
        return comparison.noting(["An artifact shows only its outputs. To rank the layers, give the models."])
    try:
        found = [
            _attribute(ours, theirs, pairs[entry], Subset(inputs.samples, positions))
            for entry, positions in by_entry(inputs.samples).items()
        ]
    except PipelineError as error:
        return comparison.noting([f"The layers could not be measured: {error}"])
    return _with_layers(comparison, found)


def _entries(model: _Model) -> Sequence[EntryPoint]:
    return model.manifest.entry_points if isinstance(model, Artifact) else entries_of(model.module)


def _compiled(model: _Model) -> Artifact:
    return model if isinstance(model, Artifact) else model.artifact()


def _attribute(ours: Compilation, theirs: Compilation, pair: Counterpart, samples: Subset) -> Attribution:
    """On a few of an entry point's samples that have one shape."""
    first = samples[0]
    original, quantized = (
        _runnable(ours, pair.original, first),
        _runnable(theirs, pair.entry, pair.sample(first)),
    )
    alike = [position for position, sample in enumerate(samples) if _shapes(sample) == _shapes(first)]
    entry = symbol_name(entry_points(original.module)[0])
    few = [samples[position]._replace(entry=entry) for position in spread(alike, MOST_SAMPLES)]
    return attribute(original, quantized, pair, affordable_samples(original.module, few))


def _shapes(sample: Sample) -> list[tuple[int, ...]]:
    return [array.shape for array in sample.inputs]


def _runnable(model: Compilation, entry: EntryPoint, sample: Sample) -> Runnable:
    """The model imported anew, with only this entry point, and at the sample's shapes."""
    options = model.options
    if any(port.ranges for port in entry.inputs):
        shapes = {port.name: shape for port, shape in zip(entry.inputs, _shapes(sample), strict=True)}
        options = replace(options, shapes=[shapes])
    with stating_scales():
        compilation = imported(model.source, options, model.runner.device)
    functions = entry_points(module := compilation.advance("imported"))
    kept = next((function for function in functions if symbol_name(function) == entry.name), functions[0])
    for function in functions:
        if function != kept:
            function.erase()
    return Runnable(module, compilation.runner)


def _with_layers(comparison: Comparison, found: Sequence[Attribution]) -> Comparison:
    layers: dict[str, RankedLayer] = {}
    for layer in (layer for entry in found for layer in entry.layers):
        layers[layer.name] = ranked([layer, layers.get(layer.name, layer)])[0]
    unmatched = [*dict.fromkeys(name for entry in found for name in entry.unmatched if name not in layers)]
    # Errors past 1 all mean that nothing is left.
    undone = [x.name for x in layers.values() if min(x.cost, 1) > _UNDONE * comparison.error + _NOISE]
    kept = (layer for name, layer in layers.items() if name not in undone)
    comparison = replace(comparison, layers=ranked(replace(x, position=n) for n, x in enumerate(kept)))
    return comparison.noting(_gaps(comparison, unmatched, undone, max(entry.rest for entry in found)))


def _gaps(comparison: Comparison, unmatched: list[str], undone: list[str], rest: float) -> Iterator[str]:
    if unmatched:
        blame = " What they lose counts toward the layers after them." if comparison.layers else ""
        yield f"Not ranked, for want of a match in the quantized model: {_listed(unmatched)}.{blame}"
    if undone:
        yield f"Not ranked, since other layers undo their differences, as after smoothing: {_listed(undone)}."
    if comparison.layers and rest > max(comparison.layers[0].cost, _NOISE):
        yield f"The ops after the last layers cost more than any layer: {format_share(rest)}."


def _listed(names: Sequence[str]) -> str:
    others = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {format_count(others, 'other')}" if others > 0 else "")
