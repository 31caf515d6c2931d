"""Which tensors between the layers of a convolutional network are kept as codes.

    conv -> batch norm -> add -> relu -> [Q] -> max pool -> [Q] -> conv
                           ^                                 |
                          [Q]                                +-> the next add

A *chain* starts at a convolution, and goes on through steps and linears until a norm or a softmax. A tensor
of it is rounded if it would be in memory anyway, and if all that is computed from it gets rounded too. So
an epilogue stays whole, and neither a model's results nor a transformer's residual stream are rounded.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from torch_mlir import ir

from dialect_passes._quantizer.layers import Kind
from dialect_passes._quantizer.static.inputs import Input, output_axis
from dialect_passes._quantizer.static.steps import Access, Read, Step, read_step
from pipeline_ir.control import CONTROL_OPS, function_of, graph_ops
from pipeline_ir.dtypes import is_float
from pipeline_ir.traversal import dependencies, has_one_user, users
from pipeline_ir.values import type_of


class _Stage(IntEnum):
    """How far a tensor is from the last layer. A step's result is as far as its farthest operand."""

    CHAIN = 1
    POOLED = 2
    # A reduction's result has been spread over a larger tensor again, as in a norm or a softmax.
    NORMED = 3


@dataclass(frozen=True)
class Chains:
    # What all readers read as codes, each with the axis of its channels where that is known.
    rounded: dict[ir.Value, int | None]
    # The moves of those tensors, and of what is moved from them, each with its result.
    moves: list[tuple[Read, ir.Value]]


def find_chains(inputs: Sequence[Input], quantized: Collection[Input]) -> Chains:
    """`inputs` are those of all layers, and `quantized` those that are to be codes."""
    graph = _Graph(inputs)
    rounded = graph.stored(graph.may_be_codes(quantized), quantized)
    reached, moves = set(rounded), []
    for step in graph.steps:
        for read in step.reads:
            if read.is_moved and read.value in reached:
                reached.add(step.result)
                moves.append((read, step.result))
    return Chains({value: graph.axes.get(value) for value in graph.stages if value in rounded}, moves)


class _Graph:
    """All that follows from a convolution, in the order of the program."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.stages: dict[ir.Value, _Stage] = {}
        self.axes: dict[ir.Value, int | None] = {}
        self.steps: list[Step] = []
        layers = {found.reader.op: found for found in inputs}
        convolutions = (op for op, found in layers.items() if found.reader.kind == Kind.CONVOLUTION)
        for op in (
            op for function in dict.fromkeys(map(function_of, convolutions)) for op in graph_ops(function)
        ):
            if found := layers.get(op):
                if found.reader.kind == Kind.CONVOLUTION or self._is_in_chain(found.value):
                    self.stages[op.result], self.axes[op.result] = _Stage.CHAIN, output_axis(found.reader)
            elif any(value in self.stages for value in dependencies(op)) and (step := read_step(op)):
                self._add(step)

    def _add(self, step: Step) -> None:
        reads = [read for read in step.reads if read.value in self.stages]
        # A reduction of two such tensors is a product, as in attention.
        if not reads or (step.is_reduction and len(reads) > 1):
            return
        stages = [self.stages[read.value] for read in reads]
        if any(x.access == Access.BROADCAST and self.stages[x.value] == _Stage.POOLED for x in reads):
            stages.append(_Stage.NORMED)
        self.stages[step.result] = max(*stages, _Stage.POOLED if step.is_reduction else _Stage.CHAIN)
        axes = (to for read in reads for axis, to in read.axes.items() if axis == self.axes[read.value])
        self.axes[step.result] = next(axes, None)
        self.steps.append(step)

    def _is_in_chain(self, value: ir.Value) -> bool:
        return self.stages.get(value, _Stage.NORMED) != _Stage.NORMED

    def may_be_codes(self, quantized: Collection[Input]) -> set[ir.Value]:
        """The tensors of which no reader needs the floats.

        A convolution's input is rounded in any case, so a residual sum reads those codes wherever it leads.
        """
        step_of = {op: step for step in self.steps for op in step.ops}
        layers = {found.reader.op for found in quantized}
        convolved = {found.value for found in quantized if found.reader.kind == Kind.CONVOLUTION}
        codes: set[ir.Value] = set()

        def takes_codes(value: ir.Value, op: ir.Operation) -> bool:
            if (step := step_of.get(op)) is None:
                return op in layers
            is_formula = not any(read.is_moved for read in step.reads)
            return step.result in codes or (
                value in convolved and is_formula and self._is_in_chain(step.result)
            )

        for value in filter(self._is_in_chain, reversed(self.stages)):
            if all(takes_codes(value, op) for op in _graph_users(value)):
                codes.add(value)
        return codes

    def stored(self, codes: set[ir.Value], quantized: Collection[Input]) -> set[ir.Value]:
        """Those of `codes` at which a kernel has to end."""
        stored = {found.value for found in quantized}
        stored.update(x.value for step in self.steps for x in step.reads if x.access != Access.IN_PLACE)
        stored = {value for value in stored & codes if is_float(type_of(value))}
        formulas = [step for step in self.steps if not step.is_reduction]
        results = {step.result for step in formulas}
        # The position of the layer or the reduction in whose epilogue each tensor is computed.
        kernels = {value: number for number, value in enumerate(self.stages) if value not in results}
        for step in formulas:
            fused = [x.value for x in step.reads if x.value not in stored and x.value in kernels]
            if not fused:
                continue
            # Where two epilogues meet, the back end goes on with the first, unless that has other work.
            first = min(fused, key=kernels.__getitem__)
            ending = {value for value in fused if kernels[value] != kernels[first]}
            if ending and not has_one_user(first):
                ending = set(fused)
            stored.update(value for value in ending & codes if is_float(type_of(value)))
            kernels[step.result] = max(map(kernels.__getitem__, fused)) if first in stored else kernels[first]
        return stored


def _graph_users(value: ir.Value) -> Iterator[ir.Operation]:
    """For a read in the body of an op, that op."""
    for op in users(value):
        while op.parent.name not in ("func.func", *CONTROL_OPS):
            op = op.parent
        yield op
