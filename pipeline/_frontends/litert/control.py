"""The ops that run subgraphs: branches, loops and composites. Each carries the variables that it writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from pipeline._frontends.litert.counters import Counters
from pipeline._frontends.litert.file import Subgraph
from pipeline._frontends.litert.variables import Value
from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.control import Tensors, branch, repeat, repeat_while
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError


class Walk(Protocol):
    variables: dict[str, Tensor]

    def run(
        self, graph: Subgraph, inputs: Mapping[int, Value], outputs: Sequence[int], *, is_pure: bool = False
    ) -> list[Value]: ...


@dataclass(frozen=True)
class Call:
    walk: Walk
    name: str
    subgraphs: Sequence[Subgraph]
    operands: Sequence[Value]
    # The variables that its subgraphs may assign.
    written: Sequence[str]

    def run(self, graph: Subgraph, arguments: Sequence[Value]) -> list[Value]:
        if len(arguments) != len(graph.inputs):
            raise ModelError(f"it gives {len(arguments)} inputs to a subgraph that takes {len(graph.inputs)}")
        return self.walk.run(graph, dict(zip(graph.inputs, arguments, strict=True)), graph.outputs)

    def with_variables(self, values: Sequence[Value]) -> list[Tensor]:
        """What leaves a region: these, and then the variables."""
        return [*only_tensors(values), *(self.walk.variables[name] for name in self.written)]

    def without_variables(self, tensors: Tensors) -> list[Value]:
        """The inverse of `with_variables`, which assigns them."""
        count = len(tensors) - len(self.written)
        self.walk.variables.update(zip(self.written, tensors[count:], strict=True))
        return list(tensors[:count])


def only_tensors(values: Sequence[Value]) -> list[Tensor]:
    if len(tensors := [x for x in values if isinstance(x, Tensor)]) < len(values):
        raise CompileError(
            "it takes or gives a variable's handle in place of a tensor, which is not supported"
        )
    return tensors


def _only_element(values: Sequence[Value]) -> Tensor:
    if len(values) != 1 or only_tensors(values)[0].size != 1:
        raise ModelError("its condition must have one element")
    return only_tensors(values)[0]


def _choose(call: Call, is_side: Callable[[Tensor, int], Tensor]) -> list[Value]:
    """The last side takes the calls that no other does."""
    selector, before = _only_element(call.operands[:1]), call.with_variables(())

    def side(number: int) -> Tensors:
        call.without_variables(before)
        return call.with_variables(call.run(call.subgraphs[number], call.operands[1:]))

    def from_side(number: int) -> Tensors:
        if number == len(call.subgraphs) - 1:
            return side(number)
        return branch(
            is_side(selector, number), partial(side, number), partial(from_side, number + 1), call.name
        )

    return call.without_variables(from_side(0))


def _case(call: Call) -> list[Value]:
    if not call.subgraphs:
        raise ModelError("it has no branches")
    return _choose(call, lambda index, number: compare("eq", index, number))


def _while(call: Call) -> list[Value]:
    (test, body), initial = call.subgraphs, call.operands
    if not len(initial) == len(test.inputs) == len(body.inputs) == len(body.outputs):
        raise ModelError(f"its subgraphs do not take and give its {len(initial)} inputs")
    counters = Counters(test, body, initial, partial(call.walk.run, is_pure=True))
    changing = [position for position in range(len(initial)) if position not in counters.unchanged]

    def unpacked(carried: Tensors) -> list[Value]:
        values = dict(enumerate(initial)) | dict(zip(changing, call.without_variables(carried), strict=True))
        return list(values.values())

    def packed(values: Sequence[Value]) -> list[Tensor]:
        return call.with_variables([values[position] for position in changing])

    def following(number: Tensor, carried: Tensors) -> list[Value]:
        return call.run(body, counters.at_step(number, unpacked(carried)))

    def step(number: Tensor, carried: Tensors) -> tuple[Tensor, Tensors, Tensors]:
        going = _only_element(call.run(test, values := following(number, carried)))
        return going, packed(values), ()

    if (count := counters.count) is not None:
        finals, _ = repeat(count, packed(initial), lambda *given: (packed(following(*given)), ()), call.name)
        return counters.after(count, unpacked(finals))
    going = _only_element(call.run(test, initial))
    return unpacked(repeat_while(going, packed(initial), step, call.name, counters.most_steps)[0])


CONTROLS: dict[str, Callable[[Call], list[Value]]] = {
    "IF": partial(_choose, is_side=lambda flag, _: flag),
    "STABLEHLO_CASE": _case,
    "STABLEHLO_COMPOSITE": lambda call: call.run(call.subgraphs[0], call.operands),
    "STABLEHLO_WHILE": _while,
    "WHILE": _while,
}
