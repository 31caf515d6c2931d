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

from pipeline._frontends.onnx.loops.body import Loop
from pipeline._frontends.onnx.loops.constants import MOST_KNOWN_STEPS, find_constants
from pipeline._frontends.onnx.loops.rolled import roll
from pipeline._frontends.onnx.node import Value
from pipeline._frontends.onnx.problems import UnknownValueError
from pipeline._frontends.onnx.sequences import Ragged
from pipeline._tensor_ops.drafts import DiscardError, symbols_so_far, tentatively
from pipeline._tensor_ops.measured import short_name
from pipeline._tensor_ops.tensor import constant
from pipeline_errors import CompileError, ModelError

__all__ = ["Loop", "lower_loop"]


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
        rolled = found.steps > 1 and _rolled_if_it_can_be(loop, may_measure=found.measures)
        results = rolled or loop.step_by_step()
    return [found.results.get(position, result) for position, result in enumerate(results)]


def _rolled_if_it_can_be(loop: Loop, *, may_measure: bool) -> list[Value] | None:
    """Unless it `may_measure`, no size depends on the data, so one that is measured follows from the step."""
    known = len(symbols_so_far())
    with suppress(CompileError, ModelError, UnknownValueError), tentatively():
        results = roll(replace(loop, is_trial=True))
        # The loop's own name is that of its count of steps, which steadily growing sizes follow.
        measured = {symbol.name for symbol in symbols_so_far()[known:]} - {short_name(loop.name)}
        parts = (part for result in results if isinstance(result, list) for part in result)
        if not may_measure and (measured or any(isinstance(part, Ragged) for part in parts)):
            raise DiscardError
        return results
    return None
