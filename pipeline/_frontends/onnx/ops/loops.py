"""`Loop` and `Scan`."""

import itertools
from collections.abc import Iterator

import numpy as np
import onnx

from pipeline._frontends.onnx.graphs import output_names
from pipeline._frontends.onnx.loops import Loop, lower_loop
from pipeline._frontends.onnx.loops.counters import with_counters
from pipeline._frontends.onnx.node import Lowering, Node, Value
from pipeline._tensor_ops.arithmetic import cast, subtract
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.control import at_step
from pipeline._tensor_ops.movement import flip, move_axis
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError


def _single(node: Node, position: int) -> Tensor | None:
    if (operand := node.optional(position)) and operand.size != 1:
        raise ModelError(f"its input '{node.input_names[position]}' must have one element")
    return operand


def _body(node: Node, inputs: int, least_outputs: int) -> tuple[onnx.GraphProto, list[str], list[str]]:
    """With the names of its inputs and of its outputs."""
    body = node.require("body")
    if len(body.input) != inputs:
        raise ModelError(f"its subgraph takes {len(body.input)} inputs, not {inputs}")
    if len(body.output) < least_outputs:
        raise ModelError(f"its subgraph gives {len(body.output)} outputs, and must give {least_outputs}")
    return body, [port.name for port in body.input], output_names(body)


def _loop(node: Node) -> tuple[Value, ...]:
    count = len(node.inputs[2:])
    body, (number, going, *carried), (condition, *results) = _body(node, 2 + count, 1 + count)
    limit, initial = _single(node, 0), dict(zip(carried, node.inputs[2:], strict=True))
    loop = Loop(
        node.name,
        node.run_subgraph,
        body,
        limit=node.number(0) if limit and limit.known is not None else limit,
        going=cast(_single(node, 1) or constant(True), np.bool_),
        initial=initial,
        others=lambda step: {number: cast(step, np.int64), going: constant(True)},
        # ONNX Runtime obeys the body's condition even in a loop that was given none to start with.
        condition=condition,
        results=_wanted(node, results, count),
    )
    return _with_gaps(node, lower_loop(with_counters(loop, number, going)), count)


def _wanted(node: Node, results: list[str], carried: int) -> list[str]:
    """A stack that the node leaves out needs no room, and so no bound."""
    return [name for position, name in enumerate(results) if position < carried or node.wants(position)]


def _with_gaps(node: Node, results: list[Value], carried: int) -> tuple[Value, ...]:
    """Undoes `_wanted`."""
    places = [n for n in range(len(node.output_names)) if n < carried or node.wants(n)]
    placed = dict(zip(places, results, strict=False))
    return tuple(placed.get(position) for position in range(max(placed, default=-1) + 1))


def _scan(node: Node) -> tuple[Value, ...]:
    if node.opset < 9:
        raise CompileError("Scan before opset 9 is not supported")
    if (count := len(node.inputs) - node.count("num_scan_inputs")) < 0:
        raise ModelError("it has fewer inputs than its 'num_scan_inputs'")
    body, names, results = _body(node, len(node.inputs), count)

    def layouts(kind: str) -> Iterator[tuple[int, int]]:
        axes, directions = (node.get(f"scan_{kind}_{name}", []) for name in ("axes", "directions"))
        return zip(
            *(itertools.chain(given, itertools.repeat(0)) for given in (axes, directions)), strict=True
        )

    pairs = zip(names[count:], node.tensors(count), layouts("input"), strict=False)
    sources = {name: (move_axis(x, axis, 0), is_backwards) for name, x, (axis, is_backwards) in pairs}
    steps, *others = lengths = [x.shape[0] for x, _ in sources.values()]
    if not all(are_alike([steps], [length]) for length in others):
        raise ModelError(f"its inputs have the lengths {lengths}, which must be equal")

    def items(step: Tensor) -> dict[str, Tensor]:
        def from_the_end() -> Tensor:
            last = constant(steps - 1, step.dtype)
            return subtract(last, step) if step.array is None else constant(steps - 1 - step.array.item())

        return {name: at_step(x, from_the_end() if back else step) for name, (x, back) in sources.items()}

    initial, wanted = dict(zip(names[:count], node.inputs, strict=False)), _wanted(node, results, count)
    loop = Loop(node.name, node.run_subgraph, body, steps, constant(True), initial, items, None, wanted)
    values = _with_gaps(node, lower_loop(loop), count)
    return *values[:count], *(
        move_axis(flip(x, [0] if is_backwards else []), 0, axis) if isinstance(x, Tensor) else None
        for x, (axis, is_backwards) in zip(values[count:], layouts("output"), strict=False)
    )


LOWERINGS: dict[str, Lowering] = {"Loop": _loop, "Scan": _scan}
