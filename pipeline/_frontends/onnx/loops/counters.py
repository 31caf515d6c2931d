"""Counters, and the limit that a test of one puts on the steps.

Exporters write `for i in range(n)` with a `break` as a loop with no limit, which carries `i` and goes on
while `i + 1 < n and not done`. As a formula of the step, `i` indexes without a wait, and `n` is a bound.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from pipeline._frontends.common.problems import UnknownValueError
from pipeline._frontends.onnx.graphs import inputs_read, needed, origin_of, output_names, qualified, reads
from pipeline._frontends.onnx.loops.body import Counter, Loop
from pipeline._frontends.onnx.node import Value
from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.drafts import as_a_trial, is_outer, symbols_so_far
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.sizes import Dim, maximum, minimum

# For each, the sign and the offset with which it holds where `sign * (left - right) + offset < 0`.
_COMPARISONS = {"Less": (1, 0), "LessOrEqual": (1, -1), "Greater": (-1, 0), "GreaterOrEqual": (-1, -1)}
# How a value depends on the number of the step.
_CONSTANT, _LINEAR, _OTHER = 0, 1, 2


def with_counters(loop: Loop, number: str, going: str) -> Loop:
    """`number` and `going` are the body's first two inputs."""
    nodes = {name: node for node in loop.graph.node for name in node.output}
    steady = {going, *(list(loop.initial)[position] for position in loop.unchanged)}
    counters = {}
    for position, (name, first) in enumerate(loop.initial.items()):
        node = nodes.get(origin_of(loop.graph, loop.results[position]))
        if node and qualified(node) in ("Add", "Sub") and _number_in(first) is not None:
            operands = [origin_of(loop.graph, operand) for operand in node.input]
            others = [operand for operand in operands if operand != name]
            is_own = len(others) == 1 and (node.op_type == "Add" or operands[0] == name)
            if is_own and inputs_read(loop.graph, others) <= steady:
                counters[position] = _counter(loop, position)
    loop = replace(loop, counters={position: found for position, found in counters.items() if found})
    linear = {number, *(list(loop.initial)[position] for position in loop.counters)}
    return _with_limit(loop, nodes, _degrees(loop.graph, steady, linear))


def _counter(loop: Loop, position: int) -> Counter | None:
    first, (second,) = list(loop.initial.values())[position], _at_step(loop, 0, [loop.results[position]])
    if (start := _number_in(first)) is None or (following := _number_in(second)) is None:
        return None
    assert isinstance(first, Tensor)
    assert isinstance(second, Tensor)
    return Counter(start, following - start, first) if first.shape == second.shape else None


def _with_limit(loop: Loop, nodes: Mapping[str, onnx.NodeProto], degrees: Mapping[str, int]) -> Loop:
    """The condition is dropped if it says no more than the limit."""
    pending, is_counted = [loop.condition or ""], True
    while pending:
        node = nodes.get(name := origin_of(loop.graph, pending.pop()))
        if degrees.get(name, _CONSTANT) == _CONSTANT:
            (flag,) = _at_step(loop, 0, [name])
            is_counted &= isinstance(flag, Tensor) and flag.size == 1 and bool(flag.array)
        elif node and (qualified(node) == "And" or _is_cast_of_a_test(node, nodes)):
            pending += node.input
        elif node and (steps := _steps_until_false(loop, node, degrees)) is not None:
            loop = replace(loop, limit=_lesser(loop.limit, steps))
        else:
            is_counted = False
    return replace(loop, condition=None) if is_counted else loop


def _is_cast_of_a_test(node: onnx.NodeProto, nodes: Mapping[str, onnx.NodeProto]) -> bool:
    source = nodes.get(node.input[0]) if qualified(node) == "Cast" and node.input else None
    return source is not None and qualified(source) in ("And", *_COMPARISONS)


def _steps_until_false(loop: Loop, test: onnx.NodeProto, degrees: Mapping[str, int]) -> Dim | None:
    """How many steps there are, up to the first in which a comparison fails."""
    is_linear = len(test.input) == 2 and all(degrees.get(name, _CONSTANT) <= _LINEAR for name in test.input)
    if qualified(test) not in _COMPARISONS or not is_linear:
        return None
    (sign, offset), excesses = _COMPARISONS[test.op_type], []
    for step in (0, 1):
        left, right = map(_number_in, _at_step(loop, step, test.input))
        if left is None or right is None:
            return None
        excesses.append(sign * (left - right) + offset)
    slope = excesses[1] - excesses[0]
    return maximum(-(excesses[0] // slope), 0) + 1 if isinstance(slope, int) and slope > 0 else None


def _lesser(limit: Dim | Tensor | None, steps: Dim) -> Dim | Tensor:
    if isinstance(limit, Tensor):
        return arithmetic.minimum(arithmetic.cast(limit, np.int64), constant(steps))
    return steps if limit is None else minimum(limit, steps)


def _degrees(graph: onnx.GraphProto, steady: set[str], linear: set[str]) -> dict[str, int]:
    degrees = {port.name: _LINEAR if port.name in linear else _OTHER for port in graph.input}
    degrees |= dict.fromkeys(steady, _CONSTANT)
    for node in needed(graph.node, output_names(graph)[:1]):
        own = [degrees.get(name, _CONSTANT) for name in reads(node)]
        degree, op = max(own, default=_CONSTANT), qualified(node)
        widens = op == "Cast" and any(
            x.name == "to" and x.i == onnx.TensorProto.INT64 for x in node.attribute
        )
        if op == "Mul":
            degree = sum(own)
        elif degree and not widens and op not in ("Add", "Sub", "Identity", "Squeeze", "Unsqueeze"):
            degree = _OTHER
        degrees |= dict.fromkeys(node.output, degree)
    return degrees


def _at_step(loop: Loop, step: int, names: Sequence[str]) -> list[Value]:
    """For values that read nothing that is carried but counters. Only what is known of them is of use."""
    values: list[Value] = [None] * len(names)
    outer = len(symbols_so_far())
    with suppress(CompileError, ModelError, UnknownValueError), as_a_trial():
        inputs = loop.inputs(constant(step), list(loop.initial.values()))
        values = loop.run_subgraph(loop.graph, inputs, names, is_trial=True)
    return [None if (n := _number_in(x)) is not None and not is_outer(outer, n) else x for x in values]


def _number_in(x: Value) -> Dim | None:
    """A known integer of one element."""
    if not isinstance(x, Tensor) or x.known is None or x.size != 1 or x.dtype not in (np.int32, np.int64):
        return None
    number: Dim = x.known.item()
    return number
