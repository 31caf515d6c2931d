"""Formats that the back end has to infer from plain arithmetic."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch_mlir import ir

import pipeline_kernels
from backend.harness import compiled, imported, kinds, run, size_of, target_of
from backend.stored import layers
from backend.targets import as_gpu
from frontends.harness import Function
from pipeline._tensor_ops.arithmetic import cast, multiply, subtract
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.loops import contract
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import constant
from pipeline_kernels._analysis.bindings import placements_of
from pipeline_kernels._passes.common.calls import calls_by_callee
from support.cases import relative_error

RANDOM = np.random.default_rng(0)
N, GROUPS, RUN = 64, 8, 32
K = GROUPS * RUN


def codes_in(low, high, dtype=np.int8):
    return RANDOM.integers(low, high, (N, GROUPS, RUN)).astype(dtype)


def table(dtype=np.float16):
    return RANDOM.uniform(0.5, 1, (N, GROUPS, 1)).astype(dtype)


def floats(array):
    return cast(constant(array), np.float32)


def times(x, weights):
    return contract([(x, [0, 2]), (reshape(weights, (N, K)), [1, 2])], (x.shape[0], N, K), 2)


def check(weights, values, device, target=None):
    """The bits that each weight takes, and the kinds of dispatch."""
    x = RANDOM.normal(size=(1, K)).astype(np.float32)
    artifact = compiled(layers(lambda x: [times(x, weights())], x), target or target_of(device))
    assert relative_error(run(artifact, x, device=device), x @ values.reshape(N, K).T) < 1e-5
    return size_of(artifact, "weights") * 8 / (N * K), *kinds(artifact)


@pytest.mark.parametrize(("bits", "dtype"), [(5, ml_dtypes.bfloat16), (6, np.float16)])
def test_codes_and_scales_take_the_bits_that_they_need(bits, dtype, device):
    codes, scales = codes_in(-(1 << bits - 1), 1 << bits - 1), table(dtype)
    values, gpu = codes * scales.astype("f4"), as_gpu(device)
    assert check(lambda: multiply(floats(codes), floats(scales)), values, device, gpu) == (
        bits + 0.5,
        f"linear_w{bits}",
    )


def test_six_bits_with_zero_points_and_scales_that_need_f32(device):
    codes, zeros, scales = codes_in(0, 64, np.uint8), codes_in(0, 64, np.uint8)[..., :1], table(np.float32)
    values = (codes.astype("f4") - zeros) * scales
    found = check(lambda: multiply(subtract(floats(codes), floats(zeros)), constant(scales)), values, device)
    assert found == (6 + (8 + 32) / RUN, "linear_w6")


def test_six_bits_in_a_sum_of_integers(device):
    codes, x = codes_in(-32, 32), RANDOM.integers(-128, 128, (2, K), np.int8)
    module = layers(lambda x: [times(cast(x, np.int32), cast(constant(codes), np.int32))], x)
    artifact = compiled(module, as_gpu(device))
    np.testing.assert_array_equal(run(artifact, x, device=device), x.astype(int) @ codes.reshape(N, K).T)
    assert kinds(artifact) == {"linear_w6a8": 1}


@pytest.mark.parametrize(("low", "high", "bits"), [(0, 16, 4), (-4, 4, 3), (0, 256, 8)])
def test_codes_times_a_scale_less_a_minimum(low, high, bits, device):
    codes, scales, minimums = codes_in(low, high, np.int8 if low else np.uint8), table(), table()

    def weights():
        return subtract(multiply(floats(codes), floats(scales)), floats(minimums))

    assert check(weights, codes * scales.astype("f4") - minimums, device) == (bits + 1, f"linear_w{bits}")
    module = layers(lambda x: [times(x, weights())], np.zeros((1, K), np.float32))
    pipeline_kernels.run_through("plan-memory", module, pipeline_kernels.KernelOptions(target_of(device)))
    with module.context, ir.Location.unknown():
        layouts = [placement.layout for placement in placements_of(calls_by_callee(module)["dispatch_0"])]
    # Columns lie side by side in each plane and in both tables.
    assert (
        sum(any(part.axis == 1 < part.unit for part in layout.subaxes) for layout in layouts)
        == bits.bit_count() + 2
    )


def test_codes_that_pytorch_unpacks_from_bytes(device):
    codes, scales, minimums = codes_in(0, 16, np.uint8), table(), table()
    packed, d, m = map(torch.from_numpy, (codes[..., :16] | codes[..., 16:] << 4, scales, minimums))

    def linear(x):
        q = torch.cat([packed & 15, packed >> 4], -1)
        return x @ (q.float() * d.float() - m.float()).reshape(N, K).T

    x = torch.randn(1, K)
    artifact = compiled(imported(Function(linear), x), target_of(device))
    expected = x.numpy() @ (codes * scales.astype("f4") - minimums).reshape(N, K).T
    assert relative_error(run(artifact, x, device=device), expected) < 1e-5
    assert kinds(artifact) == {"linear_w4": 1} and size_of(artifact, "weights") == N * K * 5 // 8


def test_scales_of_scales_stay_as_they_are_stored(device):
    codes, steps = codes_in(-32, 32).reshape(N, 2, 8, 16), codes_in(-128, 128)[:, :2, :8, None]
    units = table()[:, :2, None]

    def weights():
        return multiply(multiply(floats(units), floats(steps)), floats(codes))

    assert check(weights, units.astype("f4") * steps * codes, device) == (6 + 8 / 16 + 16 / 128, "linear_w6")


@pytest.mark.parametrize("has_minimum", [False, True])
def test_weights_that_an_embedding_shares_are_not_copied(has_minimum):
    codes, scales = codes_in(-32, 32), table()

    def body(tokens):
        weights = multiply(floats(codes), floats(scales))
        weights = reshape(subtract(weights, floats(table())) if has_minimum else weights, (N, K))
        return [times(take(weights, tokens, 0), weights)]

    assert size_of(compiled(layers(body, np.zeros(1, np.int32))), "weights") < 1.2 * codes.nbytes
