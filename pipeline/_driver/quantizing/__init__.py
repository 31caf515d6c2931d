"""The pass `quantize-model`, with the steps of it that need a device."""

from torch_mlir import ir

from dialect_passes import Recipe, Scheme, quantize_model
from pipeline._driver.options import Options
from pipeline._driver.quantizing.runner import Runner


def quantize(module: ir.Module, options: Options, runner: Runner) -> Recipe:
    """In place. The result names every layer, with the scheme that it got."""
    wanted = options.quantize
    return quantize_model(module, wanted if isinstance(wanted, Recipe) else Recipe(Scheme(str(wanted))))
