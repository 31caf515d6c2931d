"""Every release must open and run this artifact of the first format."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipeline

WEIGHTS = (np.array([[-128, 2, 3], [4, 127, 6], [7, 8, -9], [10, -11, 12]]) - 1) * 0.5


def test_an_artifact_of_format_version_1_runs(each_driver):
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    with pipeline.load(Path(__file__).with_name("version_1.vkm")) as model:
        assert_array_equal(model["add"](x), x @ WEIGHTS)
        assert_array_equal(model["read"](rows=[1, 0, 1]), (10 + x @ WEIGHTS)[[1, 0, 1]])
        with pytest.raises(pipeline.InputError, match="out of range"):
            model["read"]([0, 2, 0])
        model.reset()
        assert_array_equal(model.state()["total"], np.full((2, 3), 10))
