"""The pass `quantize-model`, with the steps of it that need a device."""

import warnings
from contextlib import nullcontext
from dataclasses import replace

from torch_mlir import ir

from dialect_passes import (
    QuantizeModel,
    Recipe,
    Remark,
    Scheme,
    find_layers,
    forget_calibration,
    quantize_model,
    reusing_codes,
    values_to_observe,
)
from pipeline._artifact.schemes import RECIPE_FILE
from pipeline._driver.options import Options
from pipeline._driver.quantizing.calibration import calibrate
from pipeline._driver.quantizing.runner import Runner
from pipeline._driver.quantizing.samples import Samples, read_samples
from pipeline._driver.quantizing.search import find_mix
from pipeline._driver.quantizing.splits import hold_out
from pipeline._driver.quantizing.summary import HeldOut, Summary, layer_sizes, shares_of
from pipeline._driver.recipes import as_recipe, recipe_json
from pipeline_errors import InputError, UsageError
from pipeline_ir.attachments import read_attachments, set_attachments


def quantize(module: ir.Module, options: Options, runner: Runner, remarks: list[Remark]) -> Summary:
    """In place."""
    with reusing_codes() if options.max_error else nullcontext():
        return _quantize(module, options, runner, remarks)


def _quantize(module: ir.Module, options: Options, runner: Runner, remarks: list[Remark]) -> Summary:
    recipe, measured = _recipe(options), None
    if options.calibration is not None:
        # A wrong name should wait for no long work.
        recipe = recipe.for_layers([layer.name for layer in find_layers(module)]) if recipe.layers else recipe
        samples = read_samples(options.calibration, module, options.progress)
        _refuse_zeros(samples)
        seen, held_out = hold_out(samples) if recipe.held_out else (samples, ())
        calibrate(module, seen, runner, values_to_observe(module, recipe))
        if options.max_error is not None:
            found = find_mix(module, recipe, most := float(options.max_error), seen, held_out, runner)
            recipe, measured = found.recipe, HeldOut(most, len(held_out), found.errors)
    if options.before_rounding:
        options.before_rounding(module)
    sizes = layer_sizes(module)
    chosen = quantize_model(module, recipe, remarks)
    forget_calibration(module)
    set_attachments(module, read_attachments(module) | {RECIPE_FILE: recipe_json(chosen)})
    if not any(remark.fired for remark in remarks if remark.pass_name == QuantizeModel.name):
        _warn_of_no_effect(recipe, chosen, remarks)
    return Summary(chosen, shares_of(sizes, chosen), measured)


def _recipe(options: Options) -> Recipe:
    recipe, has_samples = as_recipe(options.quantize or Scheme.INT8), options.calibration is not None
    if recipe.calibrated and not has_samples:
        raise UsageError(
            "the recipe was made with calibration samples, and would give another model without them. "
            'Give --calibration, or remove "calibrated" from the recipe'
        )
    holds_out = has_samples and (recipe.held_out or options.max_error is not None)
    return replace(recipe, calibrated=has_samples, held_out=holds_out)


def _refuse_zeros(samples: Samples) -> None:
    """Ranges that only the biases have set would saturate on any real input."""
    if samples[0].inputs and not any(array.any() for sample in samples for array in sample.inputs):
        raise InputError(
            "the calibration data holds only zeros: give inputs like those that the model will get"
        )


def _warn_of_no_effect(asked: Recipe, chosen: Recipe, remarks: list[Remark]) -> None:
    """Unless the recipe itself keeps every layer in floats."""
    if chosen.layers and (asked.scheme == Scheme.FLOAT or chosen.layers.keys() <= asked.layers.keys()):
        return
    reasons = [remark.message for remark in remarks if remark.pass_name == QuantizeModel.name]
    more = f" (and {len(reasons) - 1} more, which --explain lists)" if reasons[1:] else ""
    why = reasons[0] + more if reasons else "no linear, convolution or embedding of it has constant weights"
    warnings.warn(f"nothing in this model was quantized: {why}", stacklevel=1)
