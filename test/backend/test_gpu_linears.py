"""The linears that GPUs get, run on lavapipe with its own subgroups and matrices."""

import math

import pytest

from backend.harness import compiled, dispatches, kinds
from backend.linears import SCHEMES, Linear, check
from backend.targets import H100, as_gpu, opcodes
from pipeline.runtime import Device
from support.drivers import LAVAPIPE_26


@pytest.mark.parametrize(("scheme", "rows"), list(zip(SCHEMES, [1, 8, 3, 1, 5, 2, 1, 7, 4], strict=True)))
def test_few_rows_of_any_scheme(scheme, rows, device):
    linear = Linear(scheme, rows, 1001 if rows % 2 else 608, 67 if rows > 1 else 132)
    assert kinds(check(linear, device, target=as_gpu(device))) == {linear.scheme.kind: 1}


@pytest.mark.parametrize("rows", [1, 8])
def test_few_rows_take_one_barrier_and_scale_each_group_once(rows):
    (shader,) = compiled(Linear("w4", rows, 4096, 4096).module(), H100).shaders
    count = opcodes(shader)
    assert count["OpControlBarrier"] == 1 and count["OpGroupNonUniformShuffleXor"] and not count["OpFMul"]


@pytest.fixture
def matrix_device(use_driver):
    """Debian's validation layer is older than cooperative matrices."""
    use_driver(LAVAPIPE_26, validate=False)
    return Device()


@pytest.mark.parametrize(
    ("scheme", "rows"), list(zip(SCHEMES, [37, 9, 70, 33, 16, 41, 50, 19, 35], strict=True))
)
def test_many_rows_of_any_scheme_use_matrices(scheme, rows, matrix_device):
    linear = Linear(scheme, rows, 41 if rows % 2 else 64, 45 if rows % 3 else 72)
    # lavapipe takes long to compile a deep slab.
    config = {"stage": 2}
    options = {} if linear.scheme.quantized_input else {"precision": "f16", "tolerance": 2e-3}
    artifact = check(linear, matrix_device, config, as_gpu(matrix_device), **options)
    assert "cooperative_matrix" in artifact.manifest.features


def test_the_largest_block(matrix_device):
    target = as_gpu(matrix_device, parallelism=512)
    (dispatch,) = dispatches(check(Linear("w8a8", 64, 24, 61), matrix_device, {"stage": 1}, target))
    assert math.prod(dispatch.grid) == 1


def test_one_buffer_and_a_slab_that_is_no_power_of_two(matrix_device):
    config = {"variant": "matrix", "rows": 3, "columns": 1, "workgroup": 64, "stage": 3}
    check(Linear("w4a8", [2, 19], 64, 45), matrix_device, config | {"double_buffered": False})
