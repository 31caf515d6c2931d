"""Loops and branches. A body is a function that builds its ops, and may use any tensor from outside it.

    def step(number, carried):
        total = add(carried[0], take(x, number, 0))
        return [total], [total]

    (total,), (running_sums,) = repeat(x.shape[0], [zero], step, "sums")

A step gives the next values of what is *carried*, and what it *emits*, which is stacked along a new axis.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import add, cast, compare, logical_and
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.measured import bound_of, measure, past_bound
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.relayout import compact, resized, with_extents
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build, ranges, sizes, tensors
from pipeline_ir.sizes import Dim, Extent

Tensors = Sequence[Tensor]

# A count that follows from the sizes is refused past this.
MOST_COUNTED_STEPS = 1 << 24

_STEP_NUMBERS: ContextVar[tuple[Tensor, ...]] = ContextVar("step_numbers", default=())


def step_numbers() -> tuple[Tensor, ...]:
    """Those of the loops that are being built, from the outermost."""
    return _STEP_NUMBERS.get()


def branch(
    holds: Tensor, then: Callable[[], Tensors], otherwise: Callable[[], Tensors], name: str
) -> list[Tensor]:
    """Only the side that is taken runs, and only its checks can fail."""
    if holds.array is not None:
        return list((then if holds.array.item() else otherwise)())
    flag, sides = _flag_of(holds), []
    with _regions("scf.if", 2) as blocks:
        for block, define in zip(blocks, (then, otherwise), strict=True):
            with ir.InsertionPoint(block):
                sides.append([compact(x) for x in define()])
        pairs = _paired(*sides, "its branches give")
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
        results = _finish("scf.if", [flag], [value.type for value in values], blocks)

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
) -> tuple[list[Tensor], list[Tensor]]:
    """The last carried values and the stacks. `step` takes its own number, an int32, and what is carried."""
    count = sizes.maximum(count, 0)
    if sizes.most(count) > MOST_COUNTED_STEPS:
        raise CompileError(
            f"a loop of {sizes.most(count):,} steps is past the limit of {MOST_COUNTED_STEPS:,}"
        )
    if count == 1:
        with _numbered(number := constant(0, np.int32)):
            finals, emitted = step(number, list(carried))
        return list(finals), [reshape(x, (1, *x.shape)) for x in emitted]
    bounds, loop = [build.index(0), ranges.size_value(count), build.index(1)], _Loop(carried)
    with _regions("scf.for", 1) as (body,):
        with ir.InsertionPoint(body):
            position = body.add_argument(ir.IndexType.get(), ir.Location.current)
            arguments = loop.enter(body)
            with _numbered(number := Tensor(build.fill([], build.convert(position, "i32")), np.int32)):
                following, emitted = step(number, arguments)
            loop.leave(body, following, emitted, position, sizes.most(count))
        initial = loop.initial_values()
        results = _finish("scf.for", [*bounds, *initial], [value.type for value in initial], [body])
    return loop.finals(results), loop.stacks(results, count)


def repeat_while(
    going: Tensor,
    carried: Tensors,
    step: Callable[[Tensor, list[Tensor]], tuple[Tensor, Tensors, Tensors]],
    name: str,
    most_steps: Dim | None = None,
) -> tuple[list[Tensor], list[Tensor]]:
    """`repeat`, while `going` and then the first result of each step hold, or until `most_steps` are done."""

    def goes_on(flag: Tensor, done: Tensor) -> Tensor:
        flag = cast(reshape(flag, ()), np.bool_)
        return flag if most_steps is None else logical_and(flag, compare("lt", done, most_steps))

    zero, rows = constant(0, np.int32), 0
    own_bound = None if most_steps is None else max(sizes.most(most_steps), 0)
    loop = _Loop([goes_on(going, zero), zero, *carried])
    with _regions("scf.while", 2) as (test, body):
        with ir.InsertionPoint(body):
            _, number, *arguments = loop.enter(body)
            with _numbered(number):
                flag, following, emitted = step(number, arguments)
            if emitted and (rows := bound_of(name, own_bound)) != own_bound:
                require(compare("lt", number, rows), past_bound(name, rows))
            done, position = add(number, 1), number.unchecked_at().to_index().value
            loop.leave(body, [goes_on(flag, done), done, *following], emitted, position, rows)
        initial = loop.initial_values()
        with ir.InsertionPoint(test):
            values = [test.add_argument(value.type, ir.Location.current) for value in initial]
            ir.Operation.create("scf.condition", [], [build.extract(values[0], []), *values])
        results = _finish("scf.while", initial, [value.type for value in initial], [test, body])
    _, steps, *finals = loop.finals(results)
    return finals, loop.stacks(results, measure(steps, name, 0, rows)) if emitted else []


class _Loop:
    """The values that go round a loop: those that are carried, and then a stack for each that is emitted."""

    def __init__(self, carried: Tensors) -> None:
        self._carried, self._emitted, self._rows = list(carried), list[Tensor](), 0
        self._initial = [x.padded for x in carried]
        self._known_symbols = len(ranges.symbols_in(ranges.current_function()))

    def enter(self, body: ir.Block) -> list[Tensor]:
        return self.finals([body.add_argument(x.type, ir.Location.current) for x in self._initial])

    def leave(
        self, body: ir.Block, following: Tensors, emitted: Tensors, position: ir.Value, rows: int
    ) -> None:
        values = []
        for old, new in _paired(self._carried, following, "its first step and the next are given"):
            if not are_alike(old.shape, new.shape):
                raise CompileError(
                    f"a step changes the shape of what it carries, from {old.shape} to {new.shape}"
                )
            values.append(with_extents(new, old.extents).padded)
        self._emitted, self._rows = list(emitted), max(rows, 1)
        for x in emitted:
            if any(symbol.slot >= self._known_symbols for symbol in sizes.symbols_of(*x.shape)):
                raise CompileError(
                    f"each step gives a tensor of another shape, {x.shape}, so they do not stack"
                )
            stack = body.add_argument(
                build.tensor_type([self._rows, *x.padded_shape], x.dtype), ir.Location.current
            )
            if x.size != 0:
                row = tensors.reshape(x.padded, [1, *x.padded_shape])
                stack = tensors.insert_slice(row, stack, [position, *[0] * x.rank], row.type.shape)
            values.append(stack)
        ir.Operation.create("scf.yield", [], values)

    def initial_values(self) -> list[ir.Value]:
        return [*self._initial, *(build.empty([self._rows, *x.padded_shape], x.dtype) for x in self._emitted)]

    def finals(self, results: Sequence[ir.Value]) -> list[Tensor]:
        return [x.alike(value) for x, value in zip(self._carried, results, strict=False)]

    def stacks(self, results: Sequence[ir.Value], count: Dim) -> list[Tensor]:
        if count == 0:
            return [full((0, *x.shape), 0, x.dtype) for x in self._emitted]
        pairs = zip(self._emitted, results[len(self._carried) :], strict=True)
        return [Tensor(value, x.dtype, [Extent.first(count), *x.extents]) for x, value in pairs]


def _flag_of(holds: Tensor) -> ir.Value:
    return cast(reshape(holds, ()), np.bool_).unchecked_at().value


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


@contextmanager
def _regions(name: str, count: int) -> Iterator[list[ir.Block]]:
    """Blocks to build in, before the op's types are known. Unless `_finish` takes them, they are dropped."""
    draft = ir.Operation.create(name, regions=count).operation
    try:
        yield [region.blocks.append() for region in draft.regions]
    finally:
        draft.erase()


def _finish(
    name: str, operands: list[ir.Value], types: list[ir.Type], blocks: list[ir.Block]
) -> list[ir.Value]:
    op = ir.Operation.create(name, types, operands, regions=len(blocks))
    for block, region in zip(blocks, op.regions, strict=True):
        block.append_to(region)
    return list(op.results)
