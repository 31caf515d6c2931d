"""The calls for an ONNX decoder that keeps its past: each mask must cover just what was written before."""

import numpy as np

from pipeline._artifact.formulas import shapes_toward
from pipeline._frontends.onnx.caches import MASK, TOKENS, past_length
from pipeline._reference.interface import Interface
from pipeline._tools.inputs import made_up_inputs
from pipeline._tools.verify.trials import FRACTIONS, EntryCall, Planner

_POSITIONS = "position_ids"


def has_growing_past(interface: Interface) -> bool:
    inputs = {tensor.name: tensor for tensor in interface.entry.inputs}
    has_lengths = past_length({name: tensor.shape for name, tensor in inputs.items()}) is not None
    # An encoder takes the same inputs, and returns nothing.
    is_decoder = has_lengths and bool(interface.entry.outputs)
    return is_decoder and any(axis.axis == 1 for axis in inputs[MASK].ranges)


def add_texts(planner: Planner, interface: Interface) -> None:
    """A text for each size. The longest fills the context, and only its first calls and last are compared."""
    names = [tensor.name for tensor in interface.entry.inputs]
    tokens = next(tensor for tensor in interface.entry.inputs if tensor.name in TOKENS)
    fewest = next((axis.least for axis in tokens.ranges if axis.axis == 1), tokens.shape[1])
    context = interface.entry.inputs[names.index(MASK)].shape[1]
    for fraction in FRACTIONS:
        shapes = dict(zip(names, shapes_toward(interface.entry, fraction), strict=True))
        step = shapes[tokens.name][1]
        length = min(max(shapes[MASK][1], 2 * step), context)
        starts = [start for start in range(0, length, step) if length - start >= fewest]
        planner.restart()
        for start in starts:
            call = _call(planner, interface, shapes, start, min(start + step, length))
            if not planner.add_any([call], is_compared=start in (*starts[:2], starts[-1])):
                break


def _call(
    planner: Planner, interface: Interface, shapes: dict[str, tuple[int, ...]], start: int, end: int
) -> EntryCall:
    """For the tokens from `start` to `end`."""
    lengths = {MASK: end} | dict.fromkeys((*TOKENS, _POSITIONS, "token_type_ids"), end - start)
    sized = [
        (shape[0], lengths[name], *shape[2:]) if name in lengths and len(shape) > 1 else shape
        for name, shape in shapes.items()
    ]
    inputs = dict(zip(shapes, made_up_inputs(interface.entry, sized, planner.generator), strict=True))
    inputs[MASK][...] = 1
    if _POSITIONS in inputs:
        inputs[_POSITIONS][...] = np.arange(start, end)
    return EntryCall(interface, list(inputs.values()))
