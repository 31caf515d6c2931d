"""One step of a `Loop` or a `Scan`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx

from pipeline._frontends.onnx.graphs import inputs_read, origin_of
from pipeline._frontends.onnx.node import RunSubgraph, Value
from pipeline._tensor_ops.arithmetic import add, cast, multiply
from pipeline._tensor_ops.movement import reshape, stack
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.sizes import Dim


@dataclass(frozen=True)
class Counter:
    """A carried integer to which each step adds the same."""

    start: Dim
    stride: Dim
    like: Tensor

    def after(self, steps: Tensor) -> Tensor:
        if steps.array is not None:
            total = constant(self.start + self.stride * steps.array.item())
        else:
            total = add(multiply(cast(steps, np.int64), self.stride), self.start)
        return reshape(cast(total, self.like.dtype), self.like.shape)


@dataclass(frozen=True)
class Loop:
    name: str
    run_subgraph: RunSubgraph
    graph: onnx.GraphProto
    # The most steps, and whether it takes a first one.
    limit: Dim | Tensor | None
    going: Tensor
    # What it carries at the start, by the names that the body has for that.
    initial: Mapping[str, Value]
    # The body's other inputs, from the number of the step.
    others: Callable[[Tensor], Mapping[str, Tensor]]
    # The body's outputs: whether to go on, unless it always does. Then what it carries, and what it emits.
    condition: str | None
    results: Sequence[str]
    # By position among what is carried.
    counters: Mapping[int, Counter] = field(default_factory=dict)
    # Whether the first error is raised, in place of being listed with the others.
    is_trial: bool = False

    @cached_property
    def unchanged(self) -> list[int]:
        """The positions of the carried values that the body only hands on."""
        pairs = enumerate(zip(self.initial, self.results, strict=False))
        return [position for position, (given, result) in pairs if origin_of(self.graph, result) == given]

    @property
    def derived(self) -> set[int]:
        """The positions of the carried values that no step needs the one before for."""
        return {*self.unchanged, *self.counters}

    def inputs(self, number: Tensor, carried: Sequence[Value]) -> dict[str, Value]:
        values = [self.counters[n].after(number) if n in self.counters else x for n, x in enumerate(carried)]
        return {**self.others(number), **dict(zip(self.initial, values, strict=True))}

    def with_sources(self, positions: set[int]) -> set[int]:
        """These results, and the carried ones from which they or the condition are computed in any step."""
        read = inputs_read(self.graph, self.names_of(positions))
        found = positions | {position for position, name in enumerate(self.initial) if name in read}
        return found if found == positions else self.with_sources(found)

    def names_of(self, positions: set[int]) -> list[str]:
        """Of the condition and of every result, but empty for those at other positions."""
        return [
            self.condition or "",
            *(name if n in positions else "" for n, name in enumerate(self.results)),
        ]

    def step(
        self, number: Tensor, carried: Sequence[Value], wanted: set[int] | None = None
    ) -> tuple[Tensor, list[Value]]:
        """Whether to go on, and the results. Any that are not `wanted` are None."""
        names = self.names_of(set(range(len(self.results))) if wanted is None else wanted)
        going, *results = self.run_subgraph(
            self.graph, self.inputs(number, carried), names, is_trial=self.is_trial
        )
        if self.condition is None:
            return constant(True), results
        if not isinstance(going, Tensor) or going.size != 1:
            raise ModelError(f"its body's condition '{self.condition}' must have one element")
        return going, results

    def step_by_step(self) -> list[Value]:
        """For a loop of a fixed number of steps."""
        assert isinstance(self.limit, int)
        carried, rows = list(self.initial.values()), []
        for number in range(self.limit):
            _, results = self.step(constant(number), carried)
            carried = results[: len(carried)]
            rows.append(only_tensors(results[len(carried) :]))
        return [*carried, *(stack(column, 0) for column in zip(*rows, strict=True))]


def only_tensors(values: Sequence[Value]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        raise CompileError("a sequence or an optional is not supported in this place")
    return tensors
