"""The shared random ops: their numbers, and all that those may and may not depend on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from loops.harness import built, models_of
from pipeline._reference.model import ReferenceModel
from pipeline._tensor_ops import random
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.threefry import threefry

F32 = np.dtype(np.float32)
# Random123's known answers: the key, the counter and the result.
KNOWN = np.array(
    [
        [[0] * 4, [0] * 4, [0x9C6CA96A, 0xE17EAE66, 0xFC10ECD4, 0x5256A7D8]],
        [[0xFFFFFFFF] * 4, [0xFFFFFFFF] * 4, [0x2A881696, 0x57012287, 0xF6C7446E, 0xA16A6732]],
        [
            [0xA4093822, 0x299F31D0, 0x082EFA98, 0xEC4E6C89],
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0x59CD1DBB, 0xB8879579, 0x86B5D00C, 0xAC8B6D84],
        ],
    ],
    np.uint32,
)


def test_threefry_gives_the_published_words():
    def body(given):
        def word(position):
            def element(row):
                parts = ([given.at(row, row.like(part), row.like(n)) for n in range(4)] for part in (0, 1))
                return threefry(*parts)[position]

            return tabulate([3], np.uint32, element)

        return list(map(word, range(4)))

    words = ReferenceModel(built(body, given=(np.uint32, 3, 3, 4)))(KNOWN)
    assert_array_equal(np.stack(words, 1), KNOWN[:, 2])


def test_the_first_number_of_seed_zero_is_the_first_published_word():
    model = ReferenceModel(built(lambda: [random.uniform((), F32)]))
    assert model() == (0x9C6CA96A >> 8) / 2**24


def test_normal_and_exponential_numbers_are_as_exact_as_f32():
    count = 1 << 16
    bits, normal, times = (
        ReferenceModel(built(lambda draw=draw: [draw((count,))]))()
        for draw in (
            lambda shape: random.uniform(shape, np.dtype(np.float64)),
            lambda shape: random.normal(shape, F32),
            random.exponential,
        )
    )
    # An f64 has 31 bits of the first word, and then 22 of the second.
    first, second = np.floor(bits * 2**23) / 2**23 + 2.0**-24, bits * 2**31 % 1 + 2.0**-23
    assert_allclose(times, -np.log(first), rtol=1e-6)
    assert_allclose(normal, np.sqrt(-2 * np.log(first)) * np.sin((second - 0.5) * np.pi), atol=4e-6)


def test_a_seed_repeats_the_calls_and_nothing_else_does():
    model = ReferenceModel(built(lambda: [random.uniform((64,), F32), random.uniform((64,), F32)]))
    first = [*model(), *model()]
    model.seed(1 << 32)
    others = [*model(), *model()]
    assert len(np.unique([first, others])) == 8 * 64
    model.seed(0)
    assert_array_equal([*model(), *model()], first)


def test_the_count_of_calls_carries_into_its_high_word():
    model = ReferenceModel(built(lambda: [random.uniform((), F32)]))
    model.set_state({"random": np.array([5, 6, 2**32 - 1, 7], np.uint32)})
    model()
    assert model.state()["random"].tolist() == [5, 6, 0, 8]


def test_a_model_that_draws_nothing_has_no_state():
    assert ReferenceModel(built(lambda x: [x, random.uniform((0,), F32)], x=(F32, 2))).state() == {}


def every_kind(x):
    return [
        random.uniform(x.shape, F32, -3, 5),
        random.normal(reshape(x, (x.size,)).shape, F32, 1, 2),
        random.exponential(x.shape),
        random.integers(x.shape, np.dtype(np.int64), -(10**12), 10**12),
        random.categorical(x, 9),
    ]


@pytest.mark.models
def test_numbers_depend_on_neither_the_bounds_nor_the_device(each_driver):
    x = np.random.default_rng(0).random((3, 150), np.float32)
    expected = ReferenceModel(built(every_kind, x=(F32, 3, 150)))(x)
    model = pipeline.load(pipeline.compile(built(every_kind, x=(F32, (1, 4), (1, 200)))))
    for result, wanted in zip(model(x), expected, strict=True):
        assert_array_equal(result, wanted)


def test_each_step_of_each_loop_draws_its_own_numbers(driver):
    def body(x):
        def inner(*_):
            return [], repeat(x.shape[0], [], lambda *_: ([], [random.uniform((8,), F32)]), "inner")[1]

        return repeat(3, [], inner, "outer")[1]

    models = models_of(built(body, x=(F32, (1, 6))))
    longer = models[0](np.zeros(5, F32))
    assert len(np.unique(longer)) == 3 * 5 * 8
    for model in models:
        model.seed(0)
        assert_array_equal(model(np.zeros(2, F32)), longer[:, :2])


def test_a_weight_of_zero_is_never_drawn():
    weights = np.random.default_rng(0).random((2, 300), np.float32) * (np.arange(300) % 7 == 3)
    model = ReferenceModel(built(lambda x: [random.categorical(x, 5000)], x=(F32, 2, (1, 400))))
    assert np.unique(model(weights)).tolist() == list(range(3, 300, 7))
