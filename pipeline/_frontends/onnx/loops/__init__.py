"""`Loop` and `Scan`, once decoded.

    body      `Loop`: one step of either, and what its results depend on
    counters  integers that count the steps, and the limit that a test of one gives
    constants what follows from constants alone: the number of steps, and results that later shapes may need
    rolled    the loop on the device

ONNX lets each step have ranks, shapes and sequences of its own. Where no one body can serve them all, a loop
whose steps are known is built step by step.
"""

from contextlib import suppress
from dataclasses import replace

from pipeline._frontends.common.problems import UnknownValueError
from pipeline._frontends.onnx.loops.body import Loop
from pipeline._frontends.onnx.loops.constants import MOST_KNOWN_STEPS, Constants, find_constants
from pipeline._frontends.onnx.loops.rolled import roll
from pipeline._frontends.onnx.node import Value
from pipeline._frontends.onnx.sequences import Part, Stacked
from pipeline._tensor_ops.drafts import DiscardError, is_outer, symbols_so_far, tentatively
from pipeline._tensor_ops.measured import short_name, sizes_met
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError

__all__ = ["Loop", "lower_loop"]

# So many bodies of fixed sizes are better than one that waits in each step to measure its sizes.
_FEW_STEPS = 16


def lower_loop(loop: Loop) -> list[Value]:
    """The last carried values, and then the stacks."""
    if (found := find_constants(loop)) is None:
        return roll(loop)
    loop = replace(loop, limit=found.steps, going=constant(True), condition=None)
    if len(found.results) == len(loop.results):
        results: list[Value] = [None] * len(loop.results)
    elif not 0 < found.steps <= MOST_KNOWN_STEPS:
        results = roll(loop)
    else:
        rolled = found.steps > 1 and _rolled_if_it_can_be(loop, found)
        results = rolled or loop.step_by_step()
    return [found.results.get(position, result) for position, result in enumerate(results)]


def _rolled_if_it_can_be(loop: Loop, found: Constants) -> list[Value] | None:
    """Where no size depends on the data, none may need a bound, and the results must have fixed shapes."""
    outer, unbounded = len(symbols_so_far()), _unbounded_sizes()
    with suppress(CompileError, ModelError, UnknownValueError), tentatively():
        results = roll(replace(loop, is_trial=True))
        # The loop's own name is that of its count of steps, which steadily growing sizes follow.
        measured = {symbol.name for symbol in symbols_so_far()[outer:]} - {short_name(loop.name)}
        are_fixed = all(_has_known_shapes(result, outer) for result in results)
        is_worse = (
            not are_fixed or _unbounded_sizes() != unbounded or (measured and found.steps <= _FEW_STEPS)
        )
        if is_worse and not found.measures:
            raise DiscardError
        return results
    return None


def _unbounded_sizes() -> set[str]:
    return {name for name, is_bounded in sizes_met().items() if not is_bounded}


def _has_known_shapes(value: Value | Part, outer_symbols: int) -> bool:
    if isinstance(value, list):
        return all(_has_known_shapes(part, outer_symbols) for part in value)
    x = value.whole if isinstance(value, Stacked) else value
    return is_outer(outer_symbols, *x.shape) if isinstance(x, Tensor) else x is None
