"""The errors of outputs."""

import math
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from pipeline._driver.quantizing.errors import output_errors, output_keys, worst

INF, NAN = math.inf, math.nan


def errors_of(expected, actual):
    """Each is a list of samples, and a sample a list of outputs."""
    return output_errors(
        *(
            ({("main", str(n)): np.asarray(output) for n, output in enumerate(sample)} for sample in samples)
            for samples in (expected, actual)
        )
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_streamed_errors_are_those_of_all_samples_at_once(dtype):
    random = np.random.default_rng(0)
    expected = (random.normal(size=(5, 1, 7, 3)) * 300).astype(dtype)
    actual = (expected + random.normal(size=expected.shape) * 30).astype(dtype)
    (found,) = errors_of(expected, actual)
    f, q = expected.astype(float).ravel(), actual.astype(float).ravel()
    assert found.error == pytest.approx(np.linalg.norm(q - f) / np.linalg.norm(f))
    assert found.cosine == pytest.approx(q @ f / np.linalg.norm(q) / np.linalg.norm(f))
    assert found.largest == np.abs(q - f).max()


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        ([3.0, 4, -INF, NAN], [3.0, 5, -INF, NAN], 0.2),
        ([3.0, 4, -1e9, -3e38], [3.0, 5, -1e9, -3e38], 0.2),
        ([3.0, 4, -9998, -10003], [3.0, 5, -9999, -10002], 0.2),
        ([-3e4, -4e4], [-30003, -40004], 1e-4),
        ([0.0, -1e4], [0.0, -9500], 0.05),
        ([3.0, 4], [3.0, NAN], INF),
        ([3.0, -INF], [3.0, 4], INF),
        ([3.0, -INF], [3.0, INF], INF),
        ([0.0, 0], [0.0, 0], 0),
        ([0.0, 0], [0.0, 1], INF),
        ([], [], 0),
        (2.0, 3.0, 0.5),
        ([[3.0], [4]], [[3.0]], 0.8),
        ([1, 2, 3, 2**60], [1, 2, 3, 2**60 + 1], 0.25),
        ([True, False], [True, True], 0.5),
    ],
)
def test_special_values(expected, actual, error):
    (found,) = errors_of([[expected]], [[actual]])
    assert found.error == pytest.approx(error)
    assert -1 <= found.cosine <= 1
    assert found.resized == (np.shape(expected) != np.shape(actual))


def test_integers_are_the_worst_only_where_there_are_no_floats():
    assert worst(errors_of([[[1.0], [2.0], [7]]], [[[1.1], [3.0], [8]]])) == 0.5
    assert worst(errors_of([[[7, 1]]], [[[8, 1]]])) == 0.5


def test_outputs_of_one_name_count_apart():
    ports = [SimpleNamespace(name=name) for name in "yzy"]
    assert [name for _, name in output_keys("main", ports)] == ["y#0", "z", "y#2"]
