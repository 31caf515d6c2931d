"""A loop on the device. What its steps append to a sequence becomes a stack."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pipeline._frontends.common.problems import UnknownValueError
from pipeline._frontends.onnx.loops.appended import Appended
from pipeline._frontends.onnx.loops.body import Loop, only_tensors
from pipeline._frontends.onnx.node import Value
from pipeline._frontends.onnx.sequences import Earlier, Part
from pipeline._tensor_ops.arithmetic import add, cast, compare, logical_and, maximum, where
from pipeline._tensor_ops.computed import size_from, span_of
from pipeline._tensor_ops.control import Results, Tensors, repeat, repeat_while
from pipeline._tensor_ops.drafts import as_a_trial
from pipeline._tensor_ops.measured import step_bound
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build, sizes
from pipeline_ir.control import MOST_COUNTED_STEPS
from pipeline_ir.sizes import Dim, most


def roll(loop: Loop) -> list[Value]:
    steps = _Steps(loop)
    if (count := _count(loop, steps)) is None:
        return steps.results(*_while(loop, steps))
    return steps.results(*repeat(count, steps.carried, lambda *given: steps.take(*given)[1:], loop.name))


class _Steps:
    """Between the values of ONNX's loop and the tensors of ours."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._initial = loop, list(loop.initial.values())
        changing = [position for position in range(len(self._initial)) if position not in loop.unchanged]
        self._sequences = [position for position in changing if isinstance(self._initial[position], list)]
        self._tensors = [position for position in changing if position not in self._sequences]
        self.carried = only_tensors([self._initial[position] for position in self._tensors])
        self._appended = {position: Appended(loop.name) for position in self._sequences}
        # The sequences that the steps do append to.
        self._growing: list[int] = []

    def take(self, number: Tensor, carried: Tensors) -> tuple[Tensor, Tensors, Tensors]:
        marks = {position: Earlier() for position in self._sequences}
        given: dict[int, Value] = {position: [mark] for position, mark in marks.items()}
        given.update(zip(self._tensors, carried, strict=True))
        going, results = self._loop.step(number, [given.get(n, x) for n, x in enumerate(self._initial)])
        added = {position: _after(mark, results[position]) for position, mark in marks.items()}
        self._growing = [position for position, parts in added.items() if parts]
        emitted = only_tensors(results[len(self._initial) :])
        emitted += [
            x for position in self._growing for x in self._appended[position].emitted(added[position])
        ]
        return going, only_tensors([results[position] for position in self._tensors]), emitted

    def results(self, finals: Tensors, stacks: Tensors) -> list[Value]:
        values: dict[int, Value] = dict(zip(self._tensors, finals, strict=True))
        own = len(self._loop.results) - len(self._initial)
        others = iter(stacks[own:])
        for position in self._growing:
            first = self._initial[position]
            assert isinstance(first, list)
            values[position] = [*first, self._appended[position].gathered(others)]
        return [*(values.get(position, x) for position, x in enumerate(self._initial)), *stacks[:own]]

    def need_room(self) -> bool:
        """Whether the memory that they take depends on how many they are."""
        grows = False
        with suppress(CompileError, ModelError, UnknownValueError), as_a_trial():
            trial = _Steps(replace(self._loop, is_trial=True))
            _, following, emitted = trial.take(Tensor(build.empty([], np.int32), np.int32), self.carried)
            grows = bool(emitted) or [x.shape for x in following] != [x.shape for x in self.carried]
        return grows


def _after(mark: Earlier, sequence: Value) -> list[Part]:
    if not isinstance(sequence, list) or sequence[:1] != [mark]:
        raise CompileError(Earlier.REFUSAL)
    return sequence[1:]


def _count(loop: Loop, steps: _Steps) -> Dim | None:
    """How many steps it takes, if that is known when it starts."""
    limit, going = loop.limit, reshape(loop.going, ())
    if loop.condition or limit is None:
        return None
    if isinstance(limit, Tensor):
        count = where(going, maximum(reshape(limit, ()), 0), 0)
        return size_from(count, loop.name, most=None if steps.need_room() else step_bound())
    if most(limit := sizes.maximum(limit, 0)) > MOST_COUNTED_STEPS:
        return None
    if going.known is None:
        return size_from(where(going, constant(limit), 0), loop.name)
    flag: Dim = going.known.item()
    return limit * flag


def _while(loop: Loop, steps: _Steps) -> Results:
    """A limit bounds the stacks, unless it only stands for "no limit"."""
    limit = loop.limit
    if limit is None or (not isinstance(limit, Tensor) and most(limit) <= step_bound()):
        return repeat_while(loop.going, steps.carried, steps.take, loop.name, limit)
    last = reshape(limit, ()) if isinstance(limit, Tensor) else constant(limit)

    def goes_on(going: Tensor, done: Tensor) -> Tensor:
        return logical_and(reshape(going, ()), compare("lt", cast(done, last.dtype), last))

    def step(number: Tensor, carried: Sequence[Tensor]) -> tuple[Tensor, Tensors, Tensors]:
        going, following, emitted = steps.take(number, carried)
        return goes_on(going, add(number, 1)), following, emitted

    largest = span_of(last)[1]
    bound = int(largest) if largest <= step_bound() else None
    return repeat_while(goes_on(loop.going, constant(0)), steps.carried, step, loop.name, bound)
