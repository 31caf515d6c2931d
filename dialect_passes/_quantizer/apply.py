"""Writes a recipe into a module."""

from dataclasses import replace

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
        layers = find_layers(module)
        recipe = recipe.for_layers([layer.name for layer in layers])
        for layer in layers:
            scheme = chosen[layer.name] = recipe.layers.get(layer.name, recipe.scheme)
            if scheme.weight_bits:
                _store(layer, round_weights(layer, scheme))
    return replace(recipe, layers=chosen)


def _store(layer: Layer, rounded: Rounded) -> None:
    codes = rounded.codes.astype(dtype_of(rounded.parameters.storage))
    for constant in layer.constants:
        with replacing(constant.owner.operation) as put:
            put(dequantize(make_constant(codes), rounded.parameters))
