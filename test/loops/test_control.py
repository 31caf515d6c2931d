"""Loops, branches and measured sizes, against numpy."""

import numpy as np
import pytest

from loops.harness import built, check, models_of
from pipeline._tensor_ops import reductions
from pipeline._tensor_ops.arithmetic import add, cast, compare, divide, multiply
from pipeline._tensor_ops.control import branch, repeat, repeat_while
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.measured import measure
from pipeline._tensor_ops.movement import narrowed
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.tensor import constant, full
from pipeline_errors import CompileError, InputError

F32, I32 = np.float32, np.int32
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((8, 8)).astype(F32) / 3


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(F32)


def total(x):
    return reductions.reduce(x, range(x.rank), "add", 0)


def recurrence(x):
    def step(number, carried):
        mixed = add(matmul(carried[0], constant(WEIGHTS)), take(x, number, 0))
        hidden = elementwise(lambda a: a.apply("math.tanh"), mixed)
        return [hidden], [hidden]

    finals, stacks = repeat(x.shape[0], [full(x.shape[1:], 0, F32)], step, "steps")
    return finals + stacks


def test_a_recurrence_follows_the_length_and_the_batch():
    models = models_of(built(recurrence, x=(F32, (0, 40), (1, 3), 8)))
    for length, batch in ((5, 2), (0, 1), (40, 3), (1, 3)):
        x, states = floats(length, batch, 8), [np.zeros((batch, 8), F32)]
        for row in x:
            states.append(np.tanh(states[-1] @ WEIGHTS + row))
        check(models, [x], [states[-1], np.stack(states)[1:]])


def test_carried_values_may_trade_places():
    def body(a, b):
        finals, _ = repeat(7, [a, b, a], lambda _, x: ([x[1], add(x[0], x[1]), x[0]], []), "steps")
        return [*finals, a]

    a, b = floats(5), floats(5)
    check(
        models_of(built(body, a=(F32, 5), b=(F32, 5))),
        [a, b],
        [8 * a + 13 * b, 13 * a + 21 * b, 5 * a + 8 * b, a],
    )


def halving(x):
    def step(_, carried):
        half = multiply(carried[0], 0.5)
        return compare("gt", total(half), 1), [half], [total(half)]

    finals, stacks = repeat_while(compare("gt", total(x), 1), [x], step, "halvings")
    return finals + stacks


def test_a_while_stacks_as_many_results_as_it_takes_steps():
    models = models_of(built(halving, {None: 6}, x=(F32, (1, 4))))
    check(models, [np.array([6, 6], F32)], [[0.375, 0.375], [6, 3, 1.5, 0.75]])
    check(models, [np.array([0.5], F32)], [[0.5], np.zeros(0)])
    for model in models:
        with pytest.raises(InputError, match=r"halvings is past its bound of 6.*--bound halvings=N"):
            model(np.array([65], F32))
    check(models, [np.array([64], F32)], [[1], [32, 16, 8, 4, 2, 1]])


def test_a_size_with_no_bound_shows_the_flag():
    with pytest.raises(CompileError, match="--bound halvings=1024"):
        built(halving, x=(F32, 4))


def test_only_the_side_that_is_taken_can_fail():
    def body(x, divisor):
        return branch(compare("ne", divisor, 0), lambda: [divide(x, divisor)], lambda: [x], "side")

    models, x = models_of(built(body, x=(I32, 3), divisor=(I32,))), np.array([4, 9, 16], I32)
    check(models, [x, np.array(2, I32)], [[2, 4, 8]])
    check(models, [x, np.array(0, I32)], [x])


def test_the_sides_of_a_branch_may_differ_in_size():
    def body(x, flag):
        (y,) = branch(flag, lambda: [narrowed(x, 1, 0, 2)], lambda: [add(x, 1)], "width")
        return [y, total(y)]

    models, x = models_of(built(body, x=(F32, 2, (2, 9)), flag=(bool,))), floats(2, 6)
    check(models, [x, np.array(True)], [x[:, :2], x[:, :2].sum()])
    check(models, [x, np.array(False)], [x + 1, (x + 1).sum()])


def test_a_size_may_be_measured_in_each_step_of_nested_loops():
    def body(x, count):
        def outer(number, carried):
            length = measure(number, "length", 0, x.shape[0])
            part = total(narrowed(x, 0, 0, length))

            def inner(at, sums):
                is_odd = cast(elementwise(lambda a: a & 1, at), bool)
                return branch(is_odd, lambda: [add(sums[0], part)], lambda: sums, "odd"), []

            return repeat(length, carried, inner, "inner")[0], [part]

        finals, stacks = repeat(measure(count, "count", 0, 6), [constant(0, F32)], outer, "outer")
        return finals + stacks

    models, x = models_of(built(body, x=(F32, 6), count=(I32,))), floats(6)
    for count in (6, 0, 3):
        parts = np.array([x[:n].sum() for n in range(count)])
        check(models, [x, np.array(count, I32)], [parts @ (np.arange(count) // 2), parts])


def test_work_before_a_size_is_measured_does_not_depend_on_it():
    def body(x):
        y = matmul(x, constant(WEIGHTS))
        count = measure(total(cast(compare("gt", take(x, constant(0), 1), 0), I32)), "count", 0, 20)
        return [matmul(narrowed(y, 0, 0, count), constant(WEIGHTS))]

    models = models_of(built(body, x=(F32, 20, 8)))
    for x in (floats(20, 8), -abs(floats(20, 8)), abs(floats(20, 8))):
        check(models, [x], [(x @ WEIGHTS @ WEIGHTS)[: (x[:, 0] > 0).sum()]])
