"""Every release must open and run this artifact of the second format."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline_errors import InputError
from support.command import command

WEIGHTS = np.array([[1, 2, 3], [0.5, 0, -1], [4, -2, 0], [0, 8, 1]])


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_artifact_of_format_version_2_runs(runtime, each_driver, tmp_path, upgraded):
    path = shutil.copy(Path(__file__).with_name("version_2.vkm"), tmp_path)
    if upgraded:
        assert "in format version 3" in command("upgrade", path).succeeded()
    x, expected = np.arange(41 * 4, dtype=np.float32).reshape(41, 4), 10
    with runtime.load(path) as model:
        for rows in (40, 1, 17):
            y, total = model(x[:rows])
            expected += (x[:rows] @ WEIGHTS).sum(0)
            assert_array_equal(y, x[:rows] @ WEIGHTS)
            assert_array_equal(total, expected)
        with pytest.raises(InputError, match=r"1\.\.40"):
            model(x)
