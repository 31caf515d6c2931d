import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline_kernels
from backend.harness import compiled, dispatches, kinds, module_of, run, size_of, target_of
from backend.linears import SCHEMES, Linear, Scheme, check, multiply_add
from pipeline.runtime import Device
from pipeline_ir import build, tensors
from pipeline_ir.constants import make_constant
from pipeline_kernels import PROFILES
from support.cases import relative_error
from support.drivers import LAVAPIPE_22, LAVAPIPE_26
from support.marks import repeated_rows, repeats

SIZES = st.sampled_from([1, 2, 3, 4, 7, 13, 16, 31, 64, 67, 130])
CONFIGS = st.fixed_dictionaries(
    {
        "variant": st.sampled_from(["registers", "staged", "vector"]),
        "rows": st.sampled_from([1, 3, 4, 9]),
        "columns": st.sampled_from([1, 3, 4]),
        "depth": st.sampled_from([1, 4, 8, 16]),
        "lanes": st.sampled_from([1, 1, 4, 16]),
        "workgroup": st.sampled_from([8, 32, 64]),
        "row_tiles": st.sampled_from([1, 4, 64]),
        "across": st.sampled_from([1, 4, 8]),
        "down": st.sampled_from([1, 2]),
        "stage": st.sampled_from([1, 3, 8]),
        **dict.fromkeys(["uniform_rows", "uniform_columns"], st.booleans()),
        **dict.fromkeys(["packed_dot", "float_products", "narrow_indices"], st.booleans()),
    }
)


@settings(max_examples=40)
@given(st.sampled_from(list(SCHEMES)), st.lists(SIZES, min_size=1, max_size=2), SIZES, SIZES, CONFIGS)
def test_any_shape_scheme_and_tile_matches_numpy(device, scheme, rows, k, n, config):
    check(Linear(scheme, rows, k, n), device, config)


@pytest.mark.parametrize("scheme", repeats(SCHEMES, quick=["w8", "w4", "w8a8 asymmetric", "w4a8"]))
def test_each_scheme_is_one_dispatch_on_packed_weights(scheme, each_device):
    linear = Linear(scheme, 5, 256, 67)
    artifact = check(linear, each_device)
    assert kinds(artifact) == {linear.scheme.kind: 1}
    tables = linear.scales.size * 5 + linear.bias.nbytes * 2
    assert size_of(artifact, "weights") <= 1.1 * (linear.codes.size * linear.scheme.bits / 8 + tables) + 1024


@pytest.mark.parametrize(("bits", "group"), [(4, 4), (2, 8)])
def test_zero_points_of_tiny_groups_fill_less_than_a_vector_beside_their_codes(bits, group, device):
    check(
        Linear(Scheme(bits, "group", asymmetric=True, quantized_input=True, group=group), 3, 256, 8), device
    )


@pytest.mark.parametrize(
    ("scheme", "shape"),
    [
        ("w8", (2, 65_537, 3)),
        ("w8a8", (1, 70_001, 5)),
        ("w4", (1, 300_000, 2)),
        ("w8", (2, 5, 65_539)),
        ("w8a8", (65_541, 5, 2)),
    ],
)
def test_sizes_past_sixteen_bits_outlast_the_loop_limit(scheme, shape, use_driver):
    use_driver(LAVAPIPE_22)
    check(Linear(scheme, *shape), Device(), {"narrow_indices": True}, tolerance=1e-4)


@pytest.mark.parametrize("profile", repeats(PROFILES, quick=["portable", "software", "mali"]))
@pytest.mark.parametrize(("scheme", "rows"), [("w4", 1), ("w8", 70), ("w8a8", 70)])
def test_each_profiles_default_is_right(profile, scheme, rows, use_driver):
    """With this driver's subgroups, and so few invocations wanted that the large variants are chosen."""
    use_driver(LAVAPIPE_26)
    target = PROFILES[profile]
    target = replace(target, subgroup=min(target.subgroup, 8), parallelism=64)
    check(Linear(scheme, rows, 160, 75), Device(), target=target)


@pytest.mark.models
@pytest.mark.parametrize(
    ("scheme", "precision", "tolerance"),
    repeated_rows([("w8a8", "f32", 1e-5), ("w4", "f16", 2e-3)], quick=[0]),
)
def test_cooperative_matrices(scheme, precision, tolerance, matrix_driver):
    config = {"variant": "matrix", "rows": 2, "columns": 2, "workgroup": 32, "row_tiles": 2, "stage": 2}
    artifact = check(Linear(scheme, 37, 100, 45), Device(), config, tolerance=tolerance, precision=precision)
    assert "cooperative_matrix" in artifact.manifest.features


def test_halves_are_opt_in_and_accumulate_in_f32(matrix_driver):
    device, x = Device(), np.full((8, 1024), 8, "f4")

    def body(x):
        w, zeros = make_constant(np.full((8, 1024), 15.875, "f4")), build.fill([8, 8], build.scalar(0, "f32"))
        return build.generic(
            [x, w], [zeros], [[0, 2], [1, 2], [0, 1]], multiply_add, ["parallel"] * 2 + ["reduction"]
        )

    for precision in ("f32", "f16"):
        artifact = compiled(module_of(body, x), target_of(device), {"variant": "matrix"}, precision=precision)
        assert ("cooperative_matrix" in artifact.manifest.features) == (precision == "f16")
        assert (run(artifact, x, device=device) == 130_048).all()


def test_packed_dot_products_are_used_where_asked_for(device):
    artifact = check(Linear("w8a8", 5, 70, 9), device, {"packed_dot": True, "depth": 16})
    assert ("int8_dot" in artifact.manifest.features) == ("int8_dot" in device.info.features)


def test_a_flat_range_of_tiles_leaves_less_than_a_workgroup_idle(device):
    linear, config = (
        Linear("w8", 37, 16, 333),
        {"rows": 4, "columns": 4, "workgroup": 64, "lanes": 1, "variant": "registers"},
    )
    config["uniform_rows"] = False
    flat, square = (dispatches(check(linear, device, config | {"square_grid": x}))[0] for x in (False, True))
    tiles = 10 * 84
    assert 0 <= math.prod(flat.grid) * 64 - tiles < 64 < math.prod(square.grid) * 64 - tiles


def test_the_grid_folds_past_the_devices_limit(device):
    target = replace(target_of(device), max_workgroup_count=(5, 4, 100))
    artifact = check(Linear("w8", 67, 16, 130), device, target=target)
    assert all(
        1 < size <= limit for size, limit in zip(dispatches(artifact)[0].grid, (5, 4, 100), strict=True)
    )


def test_weights_past_the_binding_range_are_split(device):
    target = replace(target_of(device), max_buffer_bytes=1 << 16)
    artifact = check(Linear("w8", 2, 256, 1000), device, target=target)
    assert kinds(artifact)["linear_w8"] > 1
    assert max(buffer.size for buffer in artifact.manifest.buffers) <= 1 << 16


@pytest.mark.models
def test_a_linear_of_300_megabytes_runs(device):
    assert size_of(check(Linear("w8", 1, 12_288, 24_576), device), "weights") > 300e6


@pytest.mark.parametrize("config", [None, {"variant": "staged", "rows": 4, "row_tiles": 2, "workgroup": 16}])
def test_linears_that_share_an_input_are_one_dispatch(config, device):
    parts = [Linear(scheme, 9, 64, n) for scheme, n in (("w8", 48), ("w4", 48), ("w8", 21))]
    x = parts[0].x

    def gated(x):
        return build.elementwise(
            [tensors.reshape(part.apply(x), [3, 3, 48]) for part in parts[:2]],
            "f32",
            partial(build.apply, "arith.mulf"),
        )

    separate = compiled(module_of(lambda x: [part.apply(x) for part in parts], x), target_of(device), config)
    for result, part in zip(run(separate, x, device=device), parts, strict=True):
        assert relative_error(result, part.expected()) < 1e-5
    product = compiled(module_of(gated, x), target_of(device), config)
    assert (
        relative_error(
            run(product, x, device=device).reshape(9, 48), parts[0].expected() * parts[1].expected()
        )
        < 1e-5
    )
    assert len(dispatches(separate)) == len(dispatches(product)) == 1


def test_every_tuning_candidate_is_legal_and_distinct():
    for target in PROFILES.values():
        module, options = Linear("w8a8", 64, 256, 128).module(), pipeline_kernels.KernelOptions(target)
        pipeline_kernels.run_through("plan-memory", module, options)
        (problem,) = pipeline_kernels.tuning_problems(module, options)
        assert len({tuple(config.values()) for config in problem.candidates}) == len(problem.candidates) > 8
        assert all(config["workgroup"] <= target.max_workgroup_size for config in problem.candidates)
