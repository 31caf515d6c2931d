"""The linears that GPUs get, run on lavapipe with its own subgroups and matrices."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from backend.harness import compiled, dispatches, imported, kinds, run
from backend.linears import SCHEMES, Linear, check
from backend.targets import H100, as_gpu, opcodes
from frontends.harness import Function
from pipeline.runtime import Device
from support.cases import relative_error
from support.marks import repeated_rows


@pytest.mark.parametrize(
    ("scheme", "rows"),
    repeated_rows(list(zip(SCHEMES, [1, 8, 3, 1, 5, 2, 1, 7, 4], strict=True)), quick=[0, 4, 7, 8]),
)
def test_few_rows_of_any_scheme(scheme, rows, device):
    linear = Linear(scheme, rows, 1001 if rows % 2 else 608, 67 if rows > 1 else 132)
    assert kinds(check(linear, device, target=as_gpu(device))) == {linear.scheme.kind: 1}


@pytest.mark.parametrize("rows", [1, 8])
def test_few_rows_take_one_barrier_and_one_row_scales_each_group_once(rows):
    (shader,) = compiled(Linear("w4", rows, 4096, 4096).module(), H100).shaders
    count = opcodes(shader)
    assert count["OpControlBarrier"] == 1 and count["OpGroupNonUniformShuffleXor"]
    assert rows > 1 or not count["OpFMul"]


def test_a_description_counts_every_product():
    gate, up = torch.randn(2, 24, 16)
    module = imported(Function(lambda x: F.linear(x, gate).relu() * F.linear(x, up)), torch.randn(1, 16))
    (dispatch,) = dispatches(compiled(module, H100))
    assert dispatch.description.startswith("2 × M=1 K=16 N=24 →")


@pytest.fixture
def matrix_device(matrix_driver):
    return Device()


@pytest.mark.parametrize(
    ("scheme", "rows"),
    repeated_rows(list(zip(SCHEMES, [37, 9, 70, 33, 16, 41, 50, 19, 35], strict=True)), quick=[0, 4, 7]),
)
def test_many_rows_of_any_scheme_use_matrices(scheme, rows, matrix_device):
    linear = Linear(scheme, rows, 41 if rows % 2 else 64, 45 if rows % 3 else 72)
    # lavapipe takes long to compile a deep slab.
    config = {"stage": 2}
    options = {} if linear.scheme.quantized_input else {"precision": "f16", "tolerance": 2e-3}
    artifact = check(linear, matrix_device, config, as_gpu(matrix_device), **options)
    assert "cooperative_matrix" in artifact.manifest.features


@pytest.mark.models
def test_the_largest_block(matrix_device):
    target = as_gpu(matrix_device, parallelism=512)
    (dispatch,) = dispatches(check(Linear("w8a8", 64, 24, 61), matrix_device, {"stage": 1}, target))
    assert math.prod(dispatch.grid) == 1


@pytest.mark.models
def test_one_buffer_and_a_slab_that_is_no_power_of_two(matrix_device):
    config = {"variant": "matrix", "rows": 3, "columns": 1, "workgroup": 64, "stage": 3}
    check(Linear("w4a8", [2, 19], 64, 45), matrix_device, config | {"double_buffered": False})


def values_between(artifact):
    (entry,) = artifact.manifest.entry_points
    return [entry.values[n].dtype for dispatch in entry.dispatches[:-1] for n in dispatch.writes]


@pytest.mark.models
def test_activations_between_matrices_are_halves(matrix_device):
    torch.manual_seed(0)
    up, down, x = torch.randn(24, 16, 3, 3), torch.randn(16, 24, 3, 3), torch.randn(1, 16, 4, 5)

    def block(x):
        x = F.group_norm(x, 1)
        return x + F.conv2d(F.conv2d(x, up, padding=1).relu(), down, padding=1)

    artifact = compiled(imported(Function(block), x), as_gpu(matrix_device), {"stage": 1}, precision="f16")
    # The residual keeps every bit. The last is for elements that overflow f16.
    assert values_between(artifact) == ["float32", "float16", "float32"]
    assert relative_error(run(artifact, x, device=matrix_device), block(x)) < 2e-3
    assert set(values_between(compiled(imported(Function(block), x), H100))) == {"float32"}


@pytest.mark.models
def test_an_int8_convolution_uses_matrices(matrix_device):
    torch.manual_seed(0)
    w, x = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(11, 12, 3, 3), (2, 12, 5, 7)])

    def layer(x):
        return F.conv2d((x.float() - 5) * 0.5, w.float() * 0.25, padding=1, stride=(1, 2))

    artifact = compiled(imported(Function(layer), x), as_gpu(matrix_device), {"stage": 2})
    assert "cooperative_matrix" in artifact.manifest.features
    assert np.array_equal(run(artifact, x, device=matrix_device), layer(x))


@pytest.mark.parametrize("profile", ["portable", "intel", "mali", "adreno"])
def test_eight_rows_keep_the_vector_kernel_within_any_limits(profile):
    module = Linear("w4", 8, 2048, 2048).module()
    compiled(module, profile)
    assert 'pipeline.config = "vector ' in module.operation.get_asm(
        large_elements_limit=1, large_resource_limit=1
    )
