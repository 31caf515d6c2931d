"""Runs a function one op at a time, each as native code that upstream MLIR made from it.

One piece of code serves all equal ops, and constants are passed to it as arrays. So the time to
compile grows with the kinds of layer in a model, and not with its depth or its weights.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch_mlir import ir

from dialect_passes import lower_quant
from pipeline._reference.arrays import ArrayType
from pipeline._reference.branches import Branches
from pipeline._reference.control import Control, control_of
from pipeline._reference.custom_ops import custom_action, refuse_ops_without_reference
from pipeline._reference.jit import Jit
from pipeline._reference.outline import inputs_of
from pipeline_errors import InputError
from pipeline_ir.attributes import MEASURES
from pipeline_ir.constants import read_attribute
from pipeline_ir.control import CONTROL_OPS, blocks_of, function_of
from pipeline_ir.dtypes import Array
from pipeline_ir.editing import clone_module
from pipeline_ir.locations import describe_location
from pipeline_ir.opaque import is_opaque
from pipeline_ir.ranges import sizes_argument
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import body_of, captured_values, symbol_name

# Called for each `func.call`, with the callee's name, its arguments and its results.
CallObserver = Callable[[str, Sequence[Array], Sequence[Array]], None]
_Compute = Callable[[Sequence[Array]], list[Array]]

_REINTERPRETATIONS = {
    "tensor.bitcast",
    "tensor.cast",
    "tensor.collapse_shape",
    "tensor.expand_shape",
    "tensor.reshape",
}


@dataclass(frozen=True)
class _Instruction:
    # A callee's name, a loop or a branch, or the code for any other op.
    action: "str | _Nested | _Compute"
    reads: list[int]
    writes: list[int]


@dataclass(frozen=True)
class _Nested:
    """It reads its operands, and then the values that its regions capture, which each takes last."""

    control: Control
    regions: list["_CompiledFunction"]
    operands: int


@dataclass(frozen=True)
class _CompiledFunction:
    """Instructions on numbered values, of which the arguments come first."""

    arguments: list[ArrayType]
    steps: list[_Instruction]
    results: list[int]
    last_use: dict[int, int]


class Reference:
    """The functions of a module as they are now, ready to run. The module is not changed.

    References that are given one `jit` share the code for the ops that they have in common.
    """

    def __init__(self, module: ir.Module, jit: Jit | None = None) -> None:
        jit = jit or Jit()
        with module.context, ir.Location.unknown():
            refuse_ops_without_reference(module, jit.kernels)
            lowered = clone_module(module)
            lower_quant(lowered)
            self._entry_points = [symbol_name(function) for function in entry_points(lowered)]
            self._branches = Branches(lowered)
            with jit.batch():
                self._functions = {
                    symbol_name(op): _plan(body_of(op.operation), [], jit)
                    for op in lowered.body.operations
                    if op.operation.name == "func.func" and len(op.regions[0].blocks)
                }

    def run(
        self, arguments: Sequence[Array], function: str | None = None, observer: CallObserver | None = None
    ) -> list[Array]:
        """The results of a function, by default the first entry point.

        State is an argument and a result like any other. Results have the IR's own types, so signless
        integers come back signed. Arguments may have either sign.
        """
        name, arguments = self._branches.taken(function or self._entry_points[0], arguments)
        results = self._call(self._functions[name], observer, self._accepted(name, arguments))
        return [result.copy() for result in results]

    def stream(self, arguments: Sequence[Array], name: str) -> Iterator[tuple[int, Array]]:
        """Each result with its position, as soon as it is computed. None is held past its last use."""
        name, arguments = self._branches.taken(name, arguments)
        positions = defaultdict(list)
        for position, number in enumerate(self._functions[name].results):
            positions[number].append(position)
        for number, value in self._values(self._functions[name], None, self._accepted(name, arguments)):
            yield from ((position, value) for position in positions[number])

    def _accepted(self, name: str, arguments: Sequence[Array]) -> list[Array]:
        types = self._functions[name].arguments
        if len(arguments) != len(types):
            raise InputError(f"{name} takes {len(types)} arguments, but was given {len(arguments)}")
        return [expected.accept(array) for expected, array in zip(types, arguments, strict=True)]

    def _call(
        self,
        function: _CompiledFunction,
        observer: CallObserver | None,
        arguments: Sequence[Array],
        captured: Sequence[Array] = (),
    ) -> list[Array]:
        values = self._values(function, observer, [*arguments, *captured])
        kept = {number: array for number, array in values if number in function.results}
        return [kept[number] for number in function.results]

    def _values(
        self, function: _CompiledFunction, observer: CallObserver | None, arguments: Sequence[Array]
    ) -> Iterator[tuple[int, Array]]:
        values = dict(enumerate(arguments))
        yield from enumerate(arguments)
        for position, step in enumerate(function.steps):
            operands = [values[number] for number in step.reads]
            if isinstance(step.action, str):
                results = self._call(self._functions[step.action], observer, operands)
                if observer:
                    observer(step.action, operands, results)
            elif isinstance(nested := step.action, _Nested):
                captured = operands[nested.operands :]
                regions = [partial(self._call, x, observer, captured=captured) for x in nested.regions]
                results = nested.control(regions, operands[: nested.operands])
            else:
                results = nested(operands)
            values.update(zip(step.writes, results, strict=True))
            yield from zip(step.writes, results, strict=True)
            for number in step.reads + step.writes:
                if function.last_use[number] == position:
                    values.pop(number, None)


def _plan(block: ir.Block, captured: list[ir.Value], jit: Jit) -> _CompiledFunction:
    arguments, fresh = [*block.arguments, *captured], itertools.count()
    numbers: dict[ir.Value, int] = dict(zip(arguments, fresh, strict=False))
    sizes = sizes_argument(function_of(block.owner.operation))
    *body, terminator = (op.operation for op in block.operations)
    steps = []
    for op in body:
        action, inputs = _action(op, jit)
        writes = [numbers.setdefault(result, next(fresh)) for result in op.results]
        steps.append(_Instruction(action, [numbers[value] for value in inputs], writes))
        if sizes in numbers and (slot := MEASURES.get(op)) is not None:
            reads, numbers[sizes] = [numbers[sizes], *writes], next(fresh)
            steps.append(_Instruction(partial(_with_size, slot), reads, [numbers[sizes]]))
    results = [numbers[value] for value in terminator.operands]
    last_use = {number: at for at, step in enumerate(steps) for number in step.reads + step.writes}
    return _CompiledFunction(
        [ArrayType.of(argument.type) for argument in arguments], steps, results, last_use
    )


def _with_size(slot: int, arrays: Sequence[Array]) -> list[Array]:
    """The back end reads a measured size from the tensor of sizes."""
    sizes, size = arrays
    return [np.where(np.arange(len(sizes)) == slot, size, sizes)]


def _action(op: ir.Operation, jit: Jit) -> tuple[str | _Nested | _Compute, list[ir.Value]]:
    """What computes an op, and the values to give it."""
    if op.name in CONTROL_OPS:
        captured = captured_values(op)
        regions = [_plan(block, captured, jit) for block in blocks_of(op)]
        return _Nested(control_of(op), regions, len(op.operands)), [*op.operands, *captured]
    if op.name == "func.call":
        return op.attributes["callee"].value, list(op.operands)
    if is_opaque(op) and (kernel := jit.kernels.get(op.name)):
        return custom_action(op, kernel), list(op.operands)
    results = [ArrayType.of(result.type) for result in op.results]
    if op.name == "arith.constant":
        constant = read_attribute(op.attributes["value"])
        return lambda _: [results[0].accept(constant)], []
    if op.name == "tensor.empty" or (results and all(0 in result.shape for result in results)):
        return lambda _: [result.zeros() for result in results], []
    if op.name in _REINTERPRETATIONS:
        return lambda arrays: [arrays[0].view(results[0].dtype).reshape(results[0].shape)], [op.operands[0]]
    if op.name == "linalg.softmax":
        return partial(_softmax, op.attributes["dimension"].value), [op.operands[0]]
    if op.name.startswith("linalg.") and any(
        0 in getattr(operand.type, "shape", ()) for operand in op.operands
    ):
        # One of its loops has no steps, so the outputs stay as they were.
        return list, list(op.operands)[-len(results) :]
    inputs = inputs_of(op)
    return partial(jit.routine(op, inputs).call, results, describe_location(op.location)), inputs


def _softmax(axis: int, arrays: Sequence[Array]) -> list[Array]:
    """No upstream pass lowers this op."""
    x = arrays[0].astype(np.float64)
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return [(powers / powers.sum(axis, keepdims=True)).astype(arrays[0].dtype)]
