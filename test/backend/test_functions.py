"""The device's float functions over the whole range of f32, against numpy in f64."""

import math

import numpy as np
import pytest

from backend.test_scalars import evaluate, op
from support.whole_range import FUNCTIONS, SPECIAL, assert_close, whole_range


def test_functions_of_one_float(device):
    x = whole_range(20_000)
    results = evaluate([op(f"math.{name}") for name in FUNCTIONS], x, device=device)
    for (name, function), result in zip(FUNCTIONS.items(), results, strict=True):
        assert_close(name, result, function, x)


def test_functions_of_two_floats(device):
    edges = [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]
    random = np.random.default_rng(1)
    x, y = (np.concatenate([edge, random.permutation(whole_range(20_000))]) for edge in edges)
    names = ("math.powf", "math.atan2", "arith.remf")
    powers, angles, rests = evaluate(list(map(op, names)), x, y, device=device)
    assert_close("powf", powers, np.power, x, y, tolerance=3e-5)
    assert_close("atan2", angles, np.arctan2, x, y)
    assert_close("remf", rests, np.fmod, x, y, tolerance=0)


def test_whole_powers_and_their_logs_are_exact(device):
    pairs = [(2, n) for n in range(-40, 41)] + [(10, n) for n in range(-10, 11)] + [(-3, 15), (0.5, -3)]
    x, y = np.float32(pairs).T.copy()
    (powers,) = evaluate([op("math.powf")], x, y, device=device)
    np.testing.assert_array_equal(powers, np.float32([math.pow(*pair) for pair in pairs]))
    binary, decimal = evaluate([op("math.log2"), op("math.log10")], powers, device=device)
    np.testing.assert_array_equal(binary[x == 2], y[x == 2])
    np.testing.assert_array_equal(decimal[x == 10], y[x == 10])


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_near_a_quarter_turn_keep_their_digits(name, device):
    # The last is the f32 nearest to any multiple of pi/2.
    x = np.float32([*(np.arange(1, 60_000) * (math.pi / 2)), 16367173 * 2.0**72])
    assert_close(name, evaluate([op(f"math.{name}")], x, device=device)[0], FUNCTIONS[name], x)
