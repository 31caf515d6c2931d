"""Loops whose carried or emitted tensors change their sizes, against numpy."""

import numpy as np
import pytest

from loops.harness import built, check, models_of
from pipeline._tensor_ops import reductions
from pipeline._tensor_ops.arithmetic import add, cast, compare, multiply
from pipeline._tensor_ops.control import repeat, repeat_while
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.measured import measure
from pipeline._tensor_ops.movement import concat, narrowed, reshape, sliced
from pipeline._tensor_ops.tensor import full
from pipeline_errors import CompileError, InputError
from pipeline_ir.ranges import symbols_in
from pipeline_ir.signature import entry_points

F32, I32 = np.float32, np.int32
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(F32)


def total(x):
    return reductions.reduce(x, range(x.rank), "add", 0)


def measured_sizes(module):
    return sum(symbol.is_measured for symbol in symbols_in(entry_points(module)[0]))


def with_its_total(x):
    return concat([x, reshape(total(x), [1])], 0)


def test_tensors_that_grow_steadily_share_one_measurement_and_end_with_a_known_size(driver):
    def body(x, y):
        def step(_, carried):
            return [with_its_total(carried[0]), concat([y, multiply(carried[1], 2)], 1)], [total(carried[1])]

        finals, stacks = repeat(4, [x, full((2, 0), 0, F32)], step, "steps")
        assert [x.shape for x in finals] == [(x.shape[0] + 4,), (2, 12)]
        return finals + stacks

    module, y = built(body, x=(F32, (1, 5)), y=(F32, 2, 3)), floats(2, 3)
    assert measured_sizes(module) == 1
    models = models_of(module)
    for x in (floats(5), floats(1)):
        expected = [[*x, *x.sum() * 2 ** np.arange(4)], np.hstack([y, 2 * y, 4 * y, 8 * y])]
        check(models, [x, y], [*expected, y.sum() * np.array([0, 1, 3, 7])])


def decoding(x):
    def step(_, carried):
        longer = with_its_total(carried[0])
        return compare("lt", total(longer), 100), [longer], []

    return repeat_while(compare("lt", total(x), 100), [x], step, "tokens")[0]


def test_a_while_grows_a_tensor_up_to_its_bound(driver):
    with pytest.raises(CompileError, match="--bound tokens="):
        built(decoding, x=(F32, 1))
    models = models_of(built(decoding, {"tokens": 4}, x=(F32, 1)))
    for start, tokens in ((30, [30, 30, 60]), (200, [200]), (7, [7, 7, 14, 28, 56])):
        check(models, [F32([start])], [tokens])
    for model in models:
        with pytest.raises(InputError, match="tokens is past its bound of 4"):
            model(F32([6]))


def test_tensors_that_shrink_together_share_their_size(driver):
    def body(x, y):
        def step(_, carried):
            kept = measure(total(cast(compare("gt", carried[0], 0), I32)), "kept", 0, 6)
            shorter = [narrowed(tensor, 0, 0, kept) for tensor in carried]
            return [add(*shorter), shorter[1]], []

        return repeat(2, [x, y], step, "rounds")[0]

    module = built(body, x=(F32, 6), y=(F32, 6))
    assert measured_sizes(module) == 3
    models, y = models_of(module), F32([-1, -2, -3, -4, -5, -6])
    check(models, [F32([5, 5, 1, 1, 0, 0]), y], [[3, 1], [-1, -2]])
    check(models, [y, y], [[], []])


@pytest.mark.models
def test_a_size_is_bounded_by_the_most_that_the_steps_can_add(driver):
    def body(x, counts):
        def step(number, carried):
            part = narrowed(x, 0, 0, measure(take(counts, number, 0), "part", 0, 3))
            return [concat([carried[0], part], 0)], []

        return repeat(counts.shape[0], [full([0], 0, F32)], step, "parts")[0]

    models, x = models_of(built(body, x=(F32, 3), counts=(I32, (1, 4)))), floats(3)
    for counts in ([3, 3, 3, 3], [0], [2, 0, 1]):
        check(models, [x, I32(counts)], [np.concatenate([x[:count] for count in counts])])


@pytest.mark.models
def test_a_size_that_doubles_needs_a_bound(driver):
    def body(x, y):
        return repeat(y.shape[0], [x], lambda _, carried: ([concat(carried * 2, 0)], []), "twice")[0]

    inputs, x = {"x": (F32, 2), "y": (F32, (1, 9))}, floats(2)
    with pytest.raises(CompileError, match=r"--bound twice\.size="):
        built(body, **inputs)
    models = models_of(built(body, {None: 16}, **inputs))
    check(models, [x, floats(3)], [np.tile(x, 8)])
    for model in models:
        with pytest.raises(InputError, match=r"twice\.size is past its bound of 16"):
            model(x, floats(4))


def test_a_tensor_may_lose_a_row_in_each_step():
    def body(x):
        return repeat(3, [x], lambda _, carried: ([sliced(carried[0], {0: slice(1, None)})], []), "rows")[0]

    x = floats(5)
    check(models_of(built(body, x=(F32, 5))), [x], [x[3:]])


@pytest.mark.parametrize(("shape", "least"), [((), 1), pytest.param((1,), 0, marks=pytest.mark.models)])
def test_a_total_takes_its_shape_from_the_first_step(shape, least, driver):
    def body(x):
        def step(number, carried):
            return [add(carried[0], take(x, number, 0))], [total(carried[0])]

        finals, stacks = repeat(x.shape[0], [full(shape, 1, F32)], step, "rows")
        return finals + stacks

    module = built(body, x=(F32, (least, 4), 3))
    assert not least or not measured_sizes(module)
    models = models_of(module)
    for x in (floats(4, 3), floats(least, 3)):
        sums = [np.ones(shape), *(1 + np.cumsum(x, 0))]
        check(models, [x], [sums[-1], [part.sum() for part in sums[:-1]]])


@pytest.mark.models
def test_emitted_tensors_of_a_measured_size_stack_if_they_are_alike(driver):
    def body(x, counts):
        def step(number, _):
            return [], [narrowed(x, 0, 0, measure(take(counts, number, 0), "part", 0, 4))]

        return repeat(counts.shape[0], [], step, "parts")[1]

    models, x = models_of(built(body, x=(F32, 4), counts=(I32, (0, 3)))), floats(4)
    check(models, [x, I32([2, 2, 2])], [[x[:2]] * 3])
    check(models, [x, I32([])], [np.zeros((0, 0))])
    for model in models:
        with pytest.raises(InputError, match="the steps of parts give tensors of different shapes"):
            model(x, I32([2, 3]))


def test_a_rank_that_keeps_changing_is_refused():
    def body(x):
        return repeat(3, [x], lambda _, y: ([reshape(y[0], (1, *y[0].shape))], []), "steps")[0]

    with pytest.raises(CompileError, match=r"float32 \[2\] and float32 \[1, 2\]"):
        built(body, x=(F32, 2))
