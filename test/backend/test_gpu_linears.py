"""The linears that GPUs get, run on lavapipe with its own subgroups and matrices."""

import pytest

from backend.harness import compiled, kinds
from backend.linears import SCHEMES, Linear, check
from backend.targets import H100, as_gpu, opcodes


@pytest.mark.parametrize(("scheme", "rows"), list(zip(SCHEMES, [1, 8, 3, 1, 5, 2, 1, 7, 4], strict=True)))
def test_few_rows_of_any_scheme(scheme, rows, device):
    linear = Linear(scheme, rows, 1001 if rows % 2 else 608, 67 if rows > 1 else 132)
    assert kinds(check(linear, device, target=as_gpu(device))) == {linear.scheme.kind: 1}


@pytest.mark.parametrize("rows", [1, 8])
def test_few_rows_take_one_barrier_and_scale_each_group_once(rows):
    (shader,) = compiled(Linear("w4", rows, 4096, 4096).module(), H100).shaders
    count = opcodes(shader)
    assert count["OpControlBarrier"] == 1 and count["OpGroupNonUniformShuffleXor"] and not count["OpFMul"]
