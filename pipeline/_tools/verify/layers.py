"""Compares the import with its framework one layer at a time.

The framework computes each layer from our results for the layers before it. So a near-tie that rounds the
other way goes no further, and a layer that differs by more than its own rounding is at fault.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline._reference import Jit, Reference
from pipeline._reference.interface import read_interfaces
from pipeline._tools.verify.bounds import EXACT, Bounds, Difference, compare, typical_size
from pipeline._tools.verify.framework import Answer, LayeredCall, LayerResult, NoAnswerError
from pipeline_ir.dtypes import Array

# A sum that cancels keeps the rounding errors of its terms. So errors are relative to the result, or to this
# share of the operands' size if that is larger.
_OF_THE_OPERANDS = 1e-2


@dataclass
class LayerDeparture(Exception):
    layer: LayerResult
    difference: Difference
    bounds: Bounds


def compare_layers(call: LayeredCall, options: Options, jit: Jit, of_floats: Bounds) -> Answer:
    """The framework's answer from our layers. Raises LayerDeparture for the first layer that differs."""
    if not call.layers:
        raise NoAnswerError("the model has none")
    # At fixed shapes, a size that the user has named may be gone.
    largest: dict[str | None, int] = {None: max(options.bounds.values())} if options.bounds else {}
    static = replace(options, example_inputs=None, shapes=call.shapes, bounds=largest, context=None, state={})
    module = Compilation(call.source, static).imported_for_reference()
    (interface,) = read_interfaces(module).values()
    inputs = [call.inputs[tensor.name] for tensor in interface.entry.inputs]
    stream = Reference(module, jit).stream(
        interface.arguments(inputs, interface.initial_state), interface.entry.name
    )
    waiting: dict[int, Array] = {}
    unchecked = []

    def exchange(
        position: int, theirs: Array, operands: Iterable[Array], *, is_doubtful: bool = False
    ) -> Array:
        layer, result = call.layers[position], interface.produced[position]
        if interface.entry.outputs[position].ranges:
            raise NoAnswerError(f"the size of {layer.name} depends on the data")
        while result not in waiting:
            waiting.update([next(stream)])
        ours = waiting.pop(result)
        bounds = EXACT if layer.kind == "exact" else Bounds(of_floats.relative, codes=1)
        floor = _OF_THE_OPERANDS * max(map(typical_size, operands), default=0)
        difference = compare([ours], [theirs], bounds, floor)
        if not difference.within_bounds:
            if not (is_doubtful or layer.kind == "subgraph") or ours.shape != theirs.shape:
                raise LayerDeparture(layer, difference, bounds)
            unchecked.append(layer)
        return ours.view(theirs.dtype)

    answer = call.run(exchange)
    if unchecked:
        raise NoAnswerError(f"{unchecked[0].name} differs, but its own near-ties or the framework may be why")
    return answer
