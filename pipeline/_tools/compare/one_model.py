"""A float model against what our quantizer makes of it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch_mlir import ir

import dialect_passes
from dialect_passes import Scheme, quantize_model
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Calibration, Options
from pipeline._driver.quantizing.costs import layer_costs
from pipeline._driver.quantizing.runner import Runner
from pipeline._driver.quantizing.samples import entries_of, read_samples
from pipeline._driver.quantizing.summary import layer_sizes
from pipeline._driver.recipes import Recipe, as_recipe
from pipeline._tools.compare.result import Comparison, RankedLayer, ranked
from pipeline._tools.compare.running import (
    Inputs,
    compare_outputs,
    example_inputs,
    given_inputs,
    imported,
    seeded_inputs,
)
from pipeline._tools.compare.signatures import counterparts
from pipeline.runtime import Device
from pipeline_ir.editing import clone_module

_SEEN = "The quantizer has seen these samples, so others may do worse. Give those with --inputs."


def compare_with_recipe(
    source: Any, options: Options, device: Device, given: Calibration | None, seed: int
) -> Comparison:
    calibrated: list[ir.Module] = []
    options = replace(options, before_rounding=lambda module: calibrated.append(clone_module(module)))
    compilation = imported(source, options, device)
    module = clone_module(compilation.module)
    entries = entries_of(module)
    inputs = _real_inputs(compilation, given)
    exact = compilation.runner.exact()
    original = exact.compile(module)
    inputs = inputs or example_inputs(compilation) or seeded_inputs(original, device, seed)
    quantized = compilation.artifact()
    pairs = counterparts(entries, entries)
    comparison = compare_outputs(original, quantized, pairs, inputs, device, options.progress)

    if (chosen := compilation.recipe) is None:
        # Only the precision differs, and that stores the weights in f16.
        layers = _layers(module, quantize_model(clone_module(module), Recipe(Scheme.F16)), {}, inputs, exact)
        return replace(comparison, layers=layers)
    layers = _layers(calibrated[0], chosen, _spared(options, chosen), inputs, compilation.runner)
    comparison = replace(comparison, layers=layers, recipe=Recipe(**vars(chosen)))
    return comparison.noting(_advice(layers))


def _spared(options: Options, chosen: dialect_passes.Recipe) -> dict[str, Scheme]:
    """The scheme that was asked for, of each layer to which the quantizer gave another."""
    if options.max_error is not None:
        return {}
    asked = as_recipe(options.quantize).for_layers(chosen.layers)
    others = (
        name for name, scheme in chosen.layers.items() if scheme != asked.layers.get(name, asked.scheme)
    )
    return dict.fromkeys(others, asked.scheme)


def _layers(
    module: ir.Module,
    recipe: dialect_passes.Recipe,
    spared: dict[str, Scheme],
    inputs: Inputs,
    runner: Runner,
) -> tuple[RankedLayer, ...]:
    sizes = layer_sizes(module)
    costs = layer_costs(module, replace(recipe, layers={**recipe.layers, **spared}), inputs.samples, runner)
    return ranked(
        RankedLayer(
            cost.name,
            position,
            str(cost.scheme),
            sizes[cost.name][cost.scheme],
            cost.error,
            str(recipe.layers[cost.name]) if cost.name in spared else None,
        )
        for position, cost in enumerate(costs)
    )


def _real_inputs(compilation: Compilation, given: Calibration | None) -> Inputs | None:
    """Reads the calibration samples too, so that an iterator serves twice and bad ones stop no long work."""
    options, inputs = compilation.options, None
    if options.calibration is not None:
        samples = read_samples(options.calibration, compilation.module, options.progress)
        compilation.options = replace(options, calibration=samples)
        inputs = Inputs(samples, "the calibration data", (_SEEN,))
    return inputs if given is None else given_inputs(given, entries_of(compilation.module), options.progress)


def _advice(layers: Sequence[RankedLayer]) -> Iterator[str]:
    if any(layer.spared_as for layer in layers):
        yield "A layer that the quantizer spared is listed with what it would have cost."
    if worst := next((layer for layer in layers if layer.cost and not layer.spared_as), None):
        line = f'{json.dumps(worst.name, ensure_ascii=False)}: "{Scheme(worst.scheme).wider}"'
        yield f"To spare the worst layer, use --save-recipe, write {line} there, and give it to --quantize."
