"""Branches, loops, sequences and optionals. Loops unroll, and a branch on the data runs both ways."""

import itertools
import math
from functools import partial

import numpy as np
import onnx

from pipeline._frontends.onnx.node import Lowering, Node, RunTimeOperandError, Value
from pipeline._frontends.onnx.problems import MalformedError
from pipeline._tensor_ops import movement
from pipeline._tensor_ops.arithmetic import compare, where
from pipeline._tensor_ops.branches import build_branch
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.gather import take_known, unstack
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError

MOST_STEPS = 4096


def check_steps(count: int) -> None:
    if not 0 < count <= MOST_STEPS:
        raise CompileError(f"loops are unrolled, so they must take from 1 to {MOST_STEPS} steps")


def _tensors(values: list[Value]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        raise CompileError("a sequence or an optional is not supported in this place")
    return tensors


def _if(node: Node) -> tuple[Value, ...]:
    branches = node.require("else_branch"), node.require("then_branch")
    if node[0].array is not None:
        return tuple(node.run_subgraph(branches[bool(node.number(0))], []))

    def run(branch: onnx.GraphProto) -> list[Tensor]:
        return _tensors(node.run_subgraph(branch, []))

    holds = movement.reshape(node[0], ())
    flags = compare("eq", holds, False), holds
    results, failure = [], None
    for is_taken, branch in zip(flags, branches, strict=True):
        try:
            results.append(build_branch(is_taken, partial(run, branch)))
        except ModelError as error:
            if failure or isinstance(error, MalformedError):
                raise
            failure = compare("eq", is_taken, False), str(error)
    if failure:
        # A branch that does not fit these shapes is an error only in a call that takes it.
        return tuple(checked(result, *failure) for result in results[0])
    pairs = list(zip(*results, strict=True))
    if any(first.shape != second.shape for first, second in pairs):
        raise RunTimeOperandError(
            f"its branches give different shapes, and '{node.input_names[0]}' depends on the data"
        )
    return tuple(where(holds, chosen, otherwise) for otherwise, chosen in pairs)


def _loop(node: Node) -> tuple[Value, ...]:
    limit, going, carried = node.number(0, math.inf), node.number(1, True), list(node.inputs[2:])
    scanned: list[list[Tensor]] = []
    while going and (step := len(scanned)) < limit:
        check_steps(step + 1)
        arguments = [constant(step), constant(True), *carried]
        condition, *results = node.run_subgraph(node.require("body"), arguments)
        # ONNX Runtime obeys the body's condition even in a loop that was given none to start with.
        if not isinstance(condition, Tensor) or condition.array is None:
            raise CompileError("a loop whose condition depends on the data is not supported")
        going = condition.array.item()
        carried, outputs = results[: len(carried)], results[len(carried) :]
        scanned.append(_tensors(outputs))
    return *carried, *(movement.stack(column, 0) for column in zip(*scanned, strict=True))


def _scan(node: Node) -> tuple[Value, ...]:
    if node.opset < 9:
        raise CompileError("Scan before opset 9 is not supported")
    states = len(node.inputs) - node.require("num_scan_inputs")
    carried, sources = list(node.inputs[:states]), node.tensors(states)
    axes = [
        source.axis(axis)
        for source, axis in zip(sources, node.get("scan_input_axes", itertools.repeat(0)), strict=False)
    ]
    backwards, scanned = node.get("scan_input_directions", [0] * len(sources)), []
    check_steps(steps := sources[0].shape[axes[0]])
    for step in range(steps):
        items = [
            take_known(source, ~step if back else step, axis)
            for source, axis, back in zip(sources, axes, backwards, strict=True)
        ]
        results = node.run_subgraph(node.require("body"), [*carried, *items])
        carried = results[:states]
        scanned.append(_tensors(results[states:]))
    layouts = (node.get(name, itertools.repeat(0)) for name in ("scan_output_axes", "scan_output_directions"))
    columns = zip(zip(*scanned, strict=True), *layouts, strict=False)
    return *carried, *(
        movement.stack(column[::-1] if back else column, axis) for column, axis, back in columns
    )


def _position(node: Node, operand: int, default: int, places: int) -> int:
    position: int = node.number(operand, default)
    if not -len(node.sequence(0)) <= position < places:
        raise ModelError(f"a sequence of {len(node.sequence(0))} tensors has no position {position}")
    return position


def _sequence_insert(node: Node) -> list[Tensor]:
    sequence = node.sequence(0)
    position = _position(node, 2, len(sequence), len(sequence) + 1)
    return [*sequence[:position], node[1], *sequence[position:]]


def _sequence_erase(node: Node) -> list[Tensor]:
    sequence = list(node.sequence(0))
    del sequence[_position(node, 1, -1, len(sequence))]
    return sequence


def _split_to_sequence(node: Node) -> list[Tensor]:
    x, axis, sizes = node[0], node[0].axis(node.get("axis", 0)), node.get("split", operand=1)
    if sizes is None and not node.get("keepdims", 1):
        return unstack(x, axis)
    if not isinstance(sizes, list):
        sizes = np.diff([*range(0, x.shape[axis], sizes or 1), x.shape[axis]]).tolist()
    return movement.split(x, sizes, axis)


def _concat_from_sequence(node: Node) -> Tensor:
    if not node.sequence(0):
        raise ModelError("its sequence is empty")
    join = movement.stack if node.get("new_axis") else movement.concat
    return join(node.sequence(0), node.require("axis"))


LOWERINGS: dict[str, Lowering] = {
    "ConcatFromSequence": _concat_from_sequence,
    "If": _if,
    "Loop": _loop,
    "Optional": lambda node: next(iter(node.inputs), None),
    "OptionalGetElement": lambda node: node.inputs[0],
    "OptionalHasElement": lambda node: constant(any(value is not None for value in node.inputs)),
    "Scan": _scan,
    "SequenceAt": lambda node: node.sequence(0)[_position(node, 1, 0, len(node.sequence(0)))],
    "SequenceConstruct": lambda node: node.tensors(),
    "SequenceEmpty": lambda node: [],
    "SequenceErase": _sequence_erase,
    "SequenceInsert": _sequence_insert,
    "SequenceLength": lambda node: constant(len(node.sequence(0)), np.int64),
    "SplitToSequence": _split_to_sequence,
}
