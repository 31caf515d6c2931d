"""Writes a recipe into a module."""

from torch_mlir import ir

from dialect_passes._quantizer.layers import Layer, find_layers
from dialect_passes._quantizer.recipe import Recipe, Scheme
from dialect_passes._quantizer.rounding import Rounded, round_weights
from pipeline_ir.casts import dequantize
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import replacing


def quantize_model(module: ir.Module, recipe: Recipe) -> Recipe:
    """In place. The result names every layer, with the scheme that it got."""
    chosen: dict[str, Scheme] = {}
    with module.context:
        for layer in find_layers(module):
            scheme = chosen[layer.name] = recipe.layers.get(layer.name, recipe.scheme)
            if scheme.weight_bits:
                _store(layer, round_weights(layer, scheme))
    return Recipe(recipe.scheme, chosen)


def _store(layer: Layer, rounded: Rounded) -> None:
    codes = rounded.codes.astype(dtype_of(rounded.parameters.storage))
    for constant in layer.constants:
        with replacing(constant.owner.operation) as replace:
            replace(dequantize(make_constant(codes), rounded.parameters))
