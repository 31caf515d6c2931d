"""Every release must open and run this artifact of the third format."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal


def test_an_artifact_of_format_version_3_runs(runtime, each_driver):
    calls = 0
    with runtime.load(Path(__file__).with_name("version_3.vkm")) as model:
        for rows in (8, 1, 5):
            x, calls = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2), calls + 1
            cache = np.ones_like(x)
            assert_array_equal(model(x, cache), (1 + x).sum(0) * calls)
            assert_array_equal(cache, 1 + x)
