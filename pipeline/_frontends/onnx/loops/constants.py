"""What of a loop is known at compile time. Only the nodes that compute it are followed step by step."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline._frontends.common.problems import UnknownValueError
from pipeline._frontends.onnx.graphs import needed
from pipeline._frontends.onnx.loops.body import Loop, only_tensors
from pipeline._frontends.onnx.node import Value
from pipeline._frontends.onnx.sequences import Part
from pipeline._tensor_ops.drafts import as_a_trial, is_outer, symbols_so_far
from pipeline._tensor_ops.movement import stack
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.control import MOST_COUNTED_STEPS

MOST_KNOWN_STEPS = 4096
# Over all the steps.
_MOST_NODES = 1 << 16


@dataclass
class Constants:
    steps: int
    # By position.
    results: dict[int, Value] = field(default_factory=dict)
    # Whether some size in the body depends on the data.
    measures: bool = False


def find_constants(loop: Loop) -> Constants | None:
    """None unless at least the number of steps is known."""
    if loop.going.array is None or not isinstance(loop.limit, int | None):
        return None
    limit = math.inf if loop.limit is None else loop.limit
    if limit <= 0 or not loop.going.array.item():
        return Constants(0, dict(enumerate(loop.initial.values())))
    found = Constants(loop.limit) if loop.limit and loop.condition is None else None
    if found and found.steps > MOST_COUNTED_STEPS:
        return None
    if found is None or 1 < found.steps <= MOST_KNOWN_STEPS:
        with suppress(CompileError, ModelError, UnknownValueError), as_a_trial():
            found = _follow(replace(loop, is_trial=True), limit) or found
    if found:
        found.results |= {position: list(loop.initial.values())[position] for position in loop.unchanged}
        found.results |= {n: counter.after(constant(found.steps)) for n, counter in loop.counters.items()}
    return found


def _follow(loop: Loop, limit: float) -> Constants | None:
    carried, outer = list(loop.initial.values()), len(symbols_so_far())
    known, rows = set(range(len(loop.results))) - loop.derived, list[list[Value]]()
    (wanted, cost), nodes, measures = _work_for(loop, known), 0, False
    while len(rows) < limit:
        if len(rows) == MOST_KNOWN_STEPS or (nodes := nodes + cost) > _MOST_NODES:
            return None if loop.condition or limit == math.inf else Constants(int(limit), {}, measures)
        going, results = loop.step(constant(len(rows)), carried, wanted)
        rows.append(results)
        carried = [results[position] if position in wanted else x for position, x in enumerate(carried)]
        measures = measures or len(symbols_so_far()) > outer
        if going.array is None:
            return None
        if lost := {position for position in known if not _is_known(results[position], outer)}:
            wanted, cost = _work_for(loop, known := known - lost)
        if not known and loop.condition is None and limit != math.inf:
            return Constants(int(limit), {}, measures)
        if not going.array.item():
            break
    values = {position: carried[position] for position in known if position < len(carried)}
    values |= {n: stack(only_tensors([row[n] for row in rows]), 0) for n in known if n >= len(carried)}
    return Constants(len(rows), {n: _detached(value) for n, value in values.items()}, measures)


def _work_for(loop: Loop, known: set[int]) -> tuple[set[int], int]:
    """The results to follow, and how many nodes compute them."""
    wanted = loop.with_sources(known) - loop.derived
    return wanted, len(needed(loop.graph.node, loop.names_of(wanted)))


def _is_known(value: Value | Part, outer_symbols: int) -> bool:
    if isinstance(value, list):
        return all(_is_known(part, outer_symbols) for part in value)
    if not isinstance(value, Tensor) or value.known is None or value.is_ranged:
        return False
    formulas = value.known.flat if value.known.dtype == object else ()
    return is_outer(outer_symbols, *formulas)


def _detached(value: Value) -> Value:
    """Free of the ops of the trial."""

    def copied(x: Part) -> Tensor:
        assert isinstance(x, Tensor)
        return Tensor(np.asarray(x.known), x.dtype)

    return value and ([*map(copied, value)] if isinstance(value, list) else copied(value))
