"""Writes a recipe into a module."""

from dataclasses import replace
from itertools import chain

from torch_mlir import ir

from dialect_passes._quantizer.dynamic import is_in_blocks, obstacle, round_inputs
from dialect_passes._quantizer.halves import round_to_halves, why_not_halves
from dialect_passes._quantizer.layers import Layer, find_layers, survey
from dialect_passes._quantizer.recipe import Recipe, Scheme
from dialect_passes._quantizer.rounding import round_weights
from dialect_passes._quantizer.static.plan import StaticPlan
from dialect_passes._quantizer.storing import erase_floats, store_weights
from dialect_passes._quantizer.worth import choose_schemes
from dialect_passes._rewriting.pattern import Remark
from pipeline_ir.progress import counted

PASS_NAME = "quantize-model"


def quantize_model(
    module: ir.Module | ir.Operation, recipe: Recipe, remarks: list[Remark] | None = None
) -> Recipe:
    """In place. The result names every layer, with the scheme that it got, and `remarks` are told why."""
    layers, others = survey(module)
    recipe = recipe.for_layers([layer.name for layer in layers])
    remarks = [] if remarks is None else remarks
    schemes: dict[Layer, Scheme] = {}
    for layer, choice in choose_schemes(layers, recipe.scheme).items():
        named = recipe.layers.get(layer.name)
        schemes[layer], reason = (named, "the recipe says so") if named else choice
        remarks.append(_remark(layer, schemes[layer], reason))
    for other in others:
        message = f"{other.name} is left alone: {other.reason}"
        remarks.append(Remark(PASS_NAME, "constant", False, message, other.location))
    remarks += write_schemes(module, schemes)
    return replace(recipe, layers={layer.name: scheme for layer, scheme in schemes.items()})


def store_halves(module: ir.Module) -> list[Remark]:
    """Stores in f16 the weights that are still in f32, where that pays. Each such layer gets a remark."""
    layers = [layer for layer in find_layers(module) if not why_not_halves(layer)]
    write_schemes(module, dict.fromkeys(layers, Scheme.F16))
    return [_remark(layer, Scheme.F16, "the precision allows it") for layer in layers]


def write_schemes(module: ir.Module | ir.Operation, schemes: dict[Layer, Scheme]) -> list[Remark]:
    """The remarks name the inputs that calibration gave no range, or that cannot be rounded."""
    with module.context:
        static = StaticPlan(schemes)
        dynamic = {
            layer: [x for x in layer.readers if x.activation is not None and not static.is_static(x)]
            for layer, scheme in schemes.items()
            if scheme.quantizes_activations
        }
        for layer in counted(schemes):
            if schemes[layer].weight_bits:
                adjusted, moments = static.adjusted(layer), static.moments(layer)
                has_blocks = any(map(is_in_blocks, dynamic.get(layer, ())))
                rounded = round_weights(adjusted, schemes[layer], moments, has_blocks=has_blocks)
                store_weights(layer, rounded)
                static.correct_bias(adjusted, rounded)
            elif schemes[layer] == Scheme.F16 and layer.source_bits > 16:
                store_weights(layer, round_to_halves(layer))
        erase_floats(schemes)
        static.write()
        notes = [(layer, f"is not static: {why.reason}") for layer, why in static.declined.items()]
        for layer, readers in dynamic.items():
            notes += [(layer, f"stays in floats: {why}") for why in filter(None, map(obstacle, readers))][:1]
        round_inputs(chain.from_iterable(dynamic.values()))
    return [Remark(PASS_NAME, "range", False, f"the input of {x.name} {why}", x.location) for x, why in notes]


def _remark(layer: Layer, scheme: Scheme, reason: str) -> Remark:
    is_changed = bool(scheme.weight_bits) or (scheme == Scheme.F16 and layer.source_bits > 16)
    outcome = f"becomes {scheme}" if is_changed else "stays in floats"
    message = "{} ({} x {}) ".format(layer.name, *layer.shape) + outcome + (f": {reason}" if reason else "")
    return Remark(PASS_NAME, layer.kind.value, is_changed, message, layer.location)
