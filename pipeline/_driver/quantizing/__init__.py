"""The pass `quantize-model`, with the steps of it that need a device."""

from dataclasses import replace

from torch_mlir import ir

from dialect_passes import Recipe, forget_calibration, quantize_model
from pipeline._driver.options import Options
from pipeline._driver.quantizing.calibration import calibrate
from pipeline._driver.quantizing.runner import Runner
from pipeline._driver.quantizing.samples import read_samples
from pipeline._driver.recipes import ATTACHMENT, as_recipe, recipe_json
from pipeline_errors import UsageError
from pipeline_ir.attachments import read_attachments, set_attachments


def quantize(module: ir.Module, options: Options, runner: Runner) -> Recipe:
    """In place. The result names every layer, with the scheme that it got."""
    recipe = as_recipe(options.quantize)
    if recipe.calibrated and options.calibration is None:
        raise UsageError(
            "the recipe was made with calibration samples, and would give another model without them. "
            'Give --calibration, or remove "calibrated" from the recipe'
        )
    if options.calibration is not None:
        samples = read_samples(options.calibration, module, options.progress)
        calibrate(module, samples, runner)
    chosen = quantize_model(module, replace(recipe, calibrated=options.calibration is not None))
    forget_calibration(module)
    set_attachments(module, read_attachments(module) | {ATTACHMENT: recipe_json(chosen)})
    return chosen
