"""A model in which each call says which one layer is quantized, so that one compilation can try them all.

%y = scf.if %switch == 3 { the layer, quantized } else { the layer as it was }
"""

from collections import deque
from dataclasses import replace

from torch_mlir import ir

from dialect_passes._quantizer.apply import write_schemes
from dialect_passes._quantizer.layers import Layer, Reader, find_layers
from dialect_passes._quantizer.recipe import Recipe, Scheme
from pipeline_ir import build, predicates, ranges
from pipeline_ir.attributes import NAME, STATISTICS
from pipeline_ir.control import function_of
from pipeline_ir.editing import before, clone_ops
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import dependencies, producer, symbol_name


def add_switches(module: ir.Module, recipe: Recipe) -> dict[str, Scheme]:
    """In place, for the layers that the recipe names and does not leave in floats. It returns those.

    Each entry point gets a last input, an i32: the position among them of the one to quantize, or -1.
    """
    layers = [x for x in find_layers(module) if recipe.layers.get(x.name, Scheme.FLOAT) != Scheme.FLOAT]
    with module.context, module.operation.location:
        type_, port = build.tensor_type([], "i32"), NAME.entry("quantized layer")
        inputs = {symbol_name(op): ranges.add_argument(op, type_, port) for op in entry_points(module)}
        schemes: dict[Layer, Scheme] = {}
        for number, layer in enumerate(layers):
            copies = [_switched(x, inputs[symbol_name(function_of(x.op))], number) for x in layer.readers]
            schemes[replace(layer, readers=copies)] = recipe.layers[layer.name]
    write_schemes(module, schemes)
    return {layer.name: scheme for layer, scheme in schemes.items()}


def _switched(reader: Reader, switch: ir.Value, number: int) -> Reader:
    """The copy of a reader that runs in its place when the switch has this number."""
    op, path = reader.op, _path(reader)
    with before(op):
        is_on = predicates.compare("eq", build.extract(switch, []), build.scalar(number, "i32"))
        branch = ir.Operation.create("scf.if", op.results.types, [is_on], regions=2)
        if STATISTICS.is_on(op):
            branch.attributes[STATISTICS.name] = op.attributes[STATISTICS.name]
        op.result.replace_all_uses_with(branch.result)
        with ir.InsertionPoint(branch.regions[0].blocks.append()):
            copies = clone_ops(path, {})
            ir.Operation.create("scf.yield", [], [copies[-1].result])
        with ir.InsertionPoint(branch.regions[1].blocks.append()):
            op.move_before(ir.Operation.create("scf.yield", [], [op.result]))
    return replace(reader, op=copies[-1], user=copies[0])


def _path(reader: Reader) -> list[ir.Operation]:
    """The ops through which its weights reach it, and its own."""
    paths = deque([[reader.op]])
    while (path := paths.popleft())[0] != reader.user:
        paths += ([op, *path] for op in map(producer, dependencies(path[0])) if op)
    return path
