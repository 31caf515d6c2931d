"""The integers that count a `WHILE`'s steps, and the limit that its condition puts on them.

Converters write `for i in range(n)` as a loop that carries `i` while `i < n`. A counted loop makes the host
wait for nothing, and as a formula of the step, `i` has bounds.
"""

from collections.abc import Callable, Mapping, Sequence

from pipeline._frontends.litert.file import Operator, Subgraph
from pipeline._frontends.litert.lists import step_from
from pipeline._frontends.litert.variables import Value
from pipeline._tensor_ops.arithmetic import add, cast, scaled
from pipeline._tensor_ops.measured import step_bound
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir.control import MOST_COUNTED_STEPS
from pipeline_ir.sizes import Dim, maximum, minimum, most

# Builds these tensors of a subgraph from its inputs, and nothing else.
Evaluate = Callable[[Subgraph, Mapping[int, Value], Sequence[int]], list[Value]]
_MOST_TESTS = 8


class Counters:
    def __init__(self, test: Subgraph, body: Subgraph, initial: Sequence[Value], evaluate: Evaluate) -> None:
        self._test, self._initial, self._evaluate = test, initial, evaluate
        ends = list(enumerate(zip(body.inputs, body.outputs, strict=True)))
        self.unchanged = {position for position, (start, end) in ends if start == end}
        # By position: the first value, and what each step adds.
        self._counters = {
            position: (first, step)
            for position, (start, end) in ends
            if (first := _integer(initial[position])) is not None and (step := step_from(body, start, end))
        }
        limits = list(map(self._steps_while, self._tests()))
        known = [limit for limit in limits if limit is not None and most(limit) <= MOST_COUNTED_STEPS]
        least = minimum(*known) if known else None
        # How many steps it takes, if the condition tests nothing but counters.
        self.count = (
            least if len(known) == len(limits) and not any(map(_has_effects, test.operators)) else None
        )
        self.most_steps = least if least is not None and most(least) <= step_bound() else None

    def at_step(self, number: Tensor, values: Sequence[Value]) -> list[Value]:
        def counter(x: Value, first: Dim, step: int) -> Value:
            assert isinstance(x, Tensor)
            return add(scaled(cast(number, x.dtype), step), constant(first, x.dtype))

        return [counter(x, *self._counters[n]) if n in self._counters else x for n, x in enumerate(values)]

    def after(self, count: Dim, values: Sequence[Value]) -> list[Value]:
        finals = {position: first + step * count for position, (first, step) in self._counters.items()}
        return [
            constant(finals[n], x.dtype) if n in finals and isinstance(x, Tensor) else x
            for n, x in enumerate(values)
        ]

    def _tests(self) -> list[int]:
        """The tensors that must all be true for the loop to go on."""
        tests = list(self._test.outputs)
        for _ in range(_MOST_TESTS):
            tests = [part for x in tests for part in self._test.operands_of(x, "LOGICAL_AND", 2) or [x]]
        return tests

    def _steps_while(self, flag: int) -> Dim | None:
        """For `counter < limit`, where no step changes the limit."""
        test = self._test
        counter, limit = test.operands_of(flag, "LESS", 2) or (None, -1)
        if counter not in test.inputs or (position := test.inputs.index(counter)) not in self._counters:
            return None
        operators, (first, step) = test.needed([limit], lambda _: False), self._counters[position]
        read = {limit, *(index for operator in operators for index in operator.inputs)}
        changes = any(index in read for n, index in enumerate(test.inputs) if n not in self.unchanged)
        if step < 0 or changes or any(map(_has_effects, operators)):
            return None
        (value,) = self._evaluate(test, dict(zip(test.inputs, self._initial, strict=True)), [limit])
        return None if (end := _integer(value)) is None else maximum(-((first - end) // step), 0)


def _has_effects(operator: Operator) -> bool:
    """Or may read another's."""
    return bool(operator.callees) or operator.op.endswith("_VARIABLE")


def _integer(x: Value) -> Dim | None:
    if isinstance(x, str) or x.known is None or x.rank or x.dtype not in ("int32", "int64"):
        return None
    return x.known.item()
