"""Loops and branches. A body is a function that builds its ops, and may use any tensor from outside it.

    def step(number, carried):
        total = add(carried[0], take(x, number, 0))
        return [total], [total]

    (total,), (running_sums,) = repeat(x.shape[0], [zero], step, "sums")

A step gives the next values of what is *carried*, and what it *emits*, which is stacked along a new axis.
A body may be built more than once, if what it carries changes its shape.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import add, cast, compare, logical_and, minimum
from pipeline._tensor_ops.carried import Carried
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import stepping
from pipeline._tensor_ops.conditions import are_alike, require_at_most
from pipeline._tensor_ops.drafts import as_a_trial, draft_blocks, finish, unmeasured_after
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.measured import bound_of, measure, past_bound
from pipeline._tensor_ops.movement import concat, reshape
from pipeline._tensor_ops.relayout import compact, resized, with_extents
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.stacks import Stacks
from pipeline._tensor_ops.tensor import Shape, Tensor, constant, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build, ranges, sizes
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.sets import comparison_flag

Tensors = Sequence[Tensor]
# From its own number, an int32, and what is carried: whether to go on, what is carried next, what it emits.
Step = Callable[[Tensor, list[Tensor]], tuple[Tensor, Tensors, Tensors]]
# The last carried values, and the stacks.
Results = tuple[list[Tensor], list[Tensor]]

_STEP_NUMBERS: ContextVar[tuple[Tensor, ...]] = ContextVar("step_numbers", default=())


def step_numbers() -> tuple[Tensor, ...]:
    """Those of the loops that are being built, from the outermost."""
    return _STEP_NUMBERS.get()


def at_step(x: Tensor, number: Tensor) -> Tensor:
    """`x[number]` with no check, for a loop that takes a step for each row of `x`."""
    if x.size == 0:
        return full(x.shape[1:], 0, x.dtype)
    if number.array is not None:
        return take_known(x, number.array, 0)

    def element(step: Scalar) -> Scalar:
        return x.unchecked_at(step.to_index(), *map(Scalar.loop_index, range(x.rank - 1)))

    return elementwise(element, number, dtype=x.dtype, shape=x.shape[1:])


def branch(
    holds: Tensor, then: Callable[[], Tensors], otherwise: Callable[[], Tensors], name: str
) -> list[Tensor]:
    """Only the side that is taken runs, and only its checks can fail."""
    if holds.array is not None:
        return list((then if holds.array.item() else otherwise)())
    flag, sides = _as_flag(holds).unchecked_at().value, []
    with draft_blocks("scf.if", 2) as blocks:
        for block, define in zip(blocks, (then, otherwise), strict=True):
            with ir.InsertionPoint(block):
                sides.append([compact(x) for x in define()])
        pairs = _paired(sides[0], sides[1], "its branches give")
        differing = list(
            {
                pair: None
                for x, y in pairs
                for pair in zip(x.shape, y.shape, strict=True)
                if pair[0] != pair[1]
            }
        )
        for side, block in enumerate(blocks):
            with ir.InsertionPoint(block):
                values = [resized(pair[side].padded, _largest_shape(*pair)) for pair in pairs]
                values += [constant(pair[side], np.int32).padded for pair in differing]
                ir.Operation.create("scf.yield", [], values)
        results = finish("scf.if", [flag], [value.type for value in values], blocks)

    @cache
    def either(first: Dim, second: Dim) -> Dim:
        if first == second:
            return first
        count = Tensor(results[len(pairs) + differing.index((first, second))], np.int32)
        least = max(min(sizes.least(first), sizes.least(second)), 0)
        return measure(count, name, least, max(sizes.most(first), sizes.most(second)))

    shapes = [list(map(either, x.shape, y.shape)) for x, y in pairs]
    return [
        Tensor(resized(value, sizes.padded_shape(shape)), x.dtype, shape)
        for value, (x, _), shape in zip(results, pairs, shapes, strict=False)
    ]


def repeat(
    count: Dim, carried: Tensors, step: Callable[[Tensor, list[Tensor]], tuple[Tensors, Tensors]], name: str
) -> Results:
    """`step` is a `Step` that does not say whether to go on."""
    count = sizes.maximum(count, 0)
    always = constant(True)
    return _For(lambda *given: (always, *step(*given)), name, count, always).run(carried)


def repeat_while(
    going: Tensor, carried: Tensors, step: Step, name: str, most_steps: Dim | None = None
) -> Results:
    """`repeat`, while `going` and then the first result of each step hold, or until `most_steps` are done."""
    return _While(step, name, most_steps, going).run(carried)


class _ShapesChangeError(Exception):
    """A step breaks what was assumed of the shapes. There is no better assumption if it changes a rank."""

    def __init__(self, following: Tensors, revised: Carried | None) -> None:
        self.following, self.revised = following, revised


@dataclass(frozen=True)
class _Loop:
    step: Step
    name: str
    count: Dim | None
    going: Tensor

    def run(self, initial: Tensors, *, may_peel: bool = True) -> Results:
        carried = Carried(initial, self.name, None if self.count is None else max(sizes.most(self.count), 0))
        while True:
            try:
                with unmeasured_after(_ShapesChangeError):
                    return self._build(carried)
            except _ShapesChangeError as change:
                if may_peel and not carried.laws and self._settles(carried, change.following):
                    return self._peeled(initial)
                _paired(initial, change.following, "its first step and the next are given")
                assert change.revised is not None
                carried = change.revised

    def _build(self, carried: Carried) -> Results:
        raise NotImplementedError

    def _takes_a_step(self) -> Tensor:
        going = _as_flag(self.going)
        allowed = constant(self.count is None or comparison_flag("gt", self.count, 0), np.bool_)
        if allowed.array is not None:
            return going if allowed.array else allowed
        return allowed if going.array else logical_and(going, allowed)

    def _rest(self, going: Tensor) -> "_Loop":
        """The loop after its first step, which gave `going`."""
        count = None if self.count is None else sizes.maximum(self.count - 1, 0)
        return type(self)(lambda number, values: self.step(add(number, 1), values), self.name, count, going)

    def _call(self, number: Tensor, values: Tensors) -> tuple[Tensor, Tensors, Tensors]:
        with _numbered(number), stepping(number, self.count):
            return self.step(number, list(values))

    def _body(
        self, carried: Carried, arguments: Sequence[ir.Value], number: Tensor, steps_done: Dim
    ) -> tuple[Tensor, list[ir.Value], Tensors]:
        before = carried.unpacked(arguments, steps_done)
        going, after, emitted = self._call(number, before)
        if _kinds(before) != _kinds(after):
            raise _ShapesChangeError(after, None)
        if revised := carried.revised(_shapes(before), _shapes(after)):
            raise _ShapesChangeError(after, revised)
        for x in emitted:
            if set(sizes.symbols_of(*x.shape)) & set(sizes.symbols_of(steps_done)):
                raise _does_not_stack(x.shape)
        return going, carried.packed(after), emitted

    def _settles(self, carried: Carried, following: Tensors) -> bool:
        """Whether only the first step changes shapes, as where it adds a matrix to a total of shape [1]."""
        settles, is_taken = False, self._takes_a_step().array
        is_worth_it = _kinds(following) == _kinds(carried.initial) if is_taken is None else is_taken
        if is_worth_it and all(carried.is_outer(*x.shape) for x in following):
            with suppress(CompileError, ModelError), as_a_trial():
                given = [Tensor(build.empty(x.padded_shape, x.dtype), x.dtype, x.extents) for x in following]
                _, after, _ = self._call(Tensor(build.empty([], np.int32), np.int32), given)
                settles = (_kinds(after), _shapes(after)) == (_kinds(given), _shapes(given))
        return settles

    def _peeled(self, initial: Tensors) -> Results:
        """With the first step ahead of the loop."""
        stacks: list[Tensor] = []

        def some_steps() -> Tensors:
            going, following, emitted = self._call(constant(0, np.int32), initial)
            finals, rest = self._rest(going).run(following, may_peel=False)
            pairs = _paired(list(map(_as_stack, emitted)), rest, "its first step and the others stack")
            for first, others in pairs:
                if not are_alike(first.shape[1:], others.shape[1:]):
                    raise _does_not_stack(first.shape[1:])
                stacks.append(concat([first, others], 0))
            return finals + stacks

        def no_step() -> Tensors:
            return [*initial, *(full((0, *x.shape[1:]), 0, x.dtype) for x in stacks)]

        results = branch(self._takes_a_step(), some_steps, no_step, self.name)
        return results[: len(initial)], results[len(initial) :]


@dataclass(frozen=True)
class _For(_Loop):
    count: Dim

    def _build(self, carried: Carried) -> Results:
        if self.count == 1:
            _, finals, emitted = self._call(constant(0, np.int32), carried.initial)
            return list(finals), list(map(_as_stack, emitted))
        rows = sizes.most(self.count)
        bounds = [build.index(0), ranges.size_value(self.count), build.index(1)]
        initial = carried.packed(carried.initial)
        if carried.follows_steps:
            require_at_most(self.count, bound := bound_of(self.name, rows), past_bound(self.name, bound))
        with draft_blocks("scf.for", 1) as (body,):
            with ir.InsertionPoint(body):
                position, *arguments = _add_arguments(body, [bounds[0], *initial])
                number = Tensor(build.fill([], build.convert(position, "i32")), np.int32)
                done = measure(number, self.name, 0, max(rows - 1, 0)) if carried.follows_steps else 0
                _, following, emitted = self._body(carried, arguments, number, done)
                stacks = Stacks(emitted, rows, carried)
                ir.Operation.create("scf.yield", [], [*following, *stacks.written(body, position)])
            operands = [*initial, *stacks.empty()]
            results = finish("scf.for", [*bounds, *operands], [value.type for value in operands], [body])
        return carried.unpacked(results, self.count), stacks.filled(results[len(initial) :], self.count)

    def _peeled(self, initial: Tensors) -> Results:
        finals, stacks = super()._peeled(initial)
        return finals, [with_extents(compact(x, [0]), [self.count, *x.extents[1:]]) for x in stacks]


@dataclass(frozen=True)
class _While(_Loop):
    def _build(self, carried: Carried) -> Results:
        zero = constant(0, np.int32)
        initial = [self._takes_a_step().padded, zero.padded, *carried.packed(carried.initial)]
        with draft_blocks("scf.while", 2) as (test, body):
            with ir.InsertionPoint(body):
                _, count, *arguments = _add_arguments(body, initial)
                number, done = Tensor(count, np.int32), 0
                if carried.follows_steps:
                    last = max(self._rows(carried, number) - 1, 0)
                    done = measure(minimum(number, last), self.name, 0, last)
                going, following, emitted = self._body(carried, arguments, number, done)
                stacks = Stacks(emitted, self._rows(carried, number) if emitted else 0, carried)
                written, total = stacks.written(body, number.unchecked_at().to_index().value), add(number, 1)
                going = _as_flag(going)
                going = going if self.count is None else logical_and(going, compare("lt", total, self.count))
                ir.Operation.create("scf.yield", [], [going.padded, total.padded, *following, *written])
            operands = [*initial, *stacks.empty()]
            with ir.InsertionPoint(test):
                values = _add_arguments(test, operands)
                ir.Operation.create("scf.condition", [], [build.extract(values[0], []), *values])
            results = finish("scf.while", operands, [value.type for value in operands], [test, body])
        if emitted or carried.follows_steps:
            done = measure(
                Tensor(results[1], np.int32), self.name, 0, bound_of(self.name, carried.most_steps)
            )
        return carried.unpacked(results[2:], done), stacks.filled(results[len(initial) :], done)

    def _rows(self, carried: Carried, number: Tensor) -> int:
        """How many steps there is room for. The step at hand checks that it is one of them."""
        if (rows := bound_of(self.name, carried.most_steps)) != carried.most_steps:
            require(compare("lt", number, rows), past_bound(self.name, rows))
        return rows


def _does_not_stack(shape: Shape) -> CompileError:
    return CompileError(f"its steps give tensors of different shapes, such as {shape}, so they do not stack")


def _as_stack(x: Tensor) -> Tensor:
    return reshape(x, (1, *x.shape))


def _add_arguments(block: ir.Block, like: Sequence[ir.Value]) -> list[ir.Value]:
    return [block.add_argument(value.type, ir.Location.current) for value in like]


def _kinds(tensors: Tensors) -> list[tuple[np.dtype, int]]:
    return [(x.dtype, x.rank) for x in tensors]


def _shapes(tensors: Tensors) -> list[Shape]:
    return [x.shape for x in tensors]


def _as_flag(holds: Tensor) -> Tensor:
    return cast(reshape(holds, ()), np.bool_)


def _paired(first: Tensors, second: Tensors, subject: str) -> list[tuple[Tensor, Tensor]]:
    if len(first) != len(second):
        raise ModelError(f"{subject} {len(first)} and {len(second)} tensors")
    for x, y in zip(first, second, strict=True):
        if (x.dtype, x.rank) != (y.dtype, y.rank):
            kinds = f"{x.dtype.name} {list(x.shape)} and {y.dtype.name} {list(y.shape)}"
            raise CompileError(f"{subject} {kinds}, which must have one type and rank")
    return list(zip(first, second, strict=True))


def _largest_shape(first: Tensor, second: Tensor) -> list[int]:
    return list(map(max, first.padded_shape, second.padded_shape))


@contextmanager
def _numbered(number: Tensor) -> Iterator[None]:
    token = _STEP_NUMBERS.set((*step_numbers(), number))
    try:
        yield
    finally:
        _STEP_NUMBERS.reset(token)
