"""A sample of `make test-loop-programs`."""

import pytest

from loops.random_programs import check
from support.marks import repeats


# The quick two nest their loops around masks, and the host runs those of the second.
@pytest.mark.parametrize("seed", repeats(range(40), quick=[17, 33]))
def test_a_random_onnx_program(seed, driver):
    check(seed, "onnx")


@pytest.mark.models
@pytest.mark.parametrize("seed", range(15))
def test_a_random_pytorch_program(seed, driver):
    check(seed, "torch")
