"""Profiles, chips and devices as targets."""

import re
from pathlib import Path

import pytest

from backend.attentions import Attention
from backend.harness import compiled
from backend.linears import Linear
from pipeline_errors import UsageError
from pipeline_kernels import CHIPS, nearest_target, resolve_target

FEATURES = (
    "float16 int8 int16 int64 storage8 storage16 int8_dot long_loops preserve_infinity round_float16 "
    "exact_float16 subgroup_arithmetic subgroup_shuffle vulkan_memory_model"
)
AMD, ADRENO, ARM, APPLE, HONEYKRISP, NVIDIA = 0x1002, 0x5143, 0x13B5, 0x106B, 0x10005, 0x10DE


def gpu(vendor, more="", lacks="", **changes):
    """By default, with the limits that RADV reports."""
    return {
        "name": "A GPU",
        "kind": "discrete",
        "vendor_id": vendor,
        "api_version": "1.4.0",
        "features": [name for name in f"{FEATURES} {more}".split() if name not in lacks.split()],
        "subgroup_size": 64,
        "min_subgroup_size": 32,
        "max_workgroup_size": 1024,
        "max_workgroup_count": [2**32 - 1, 65535, 65535],
        "max_shared_memory": 65536,
        "max_bindings": 8388606,
        "max_binding_range": 2**32 - 1,
        "max_allocation": 2**32 - 4,
    } | changes


RX_7900 = gpu(
    AMD,
    "float64 int8_dot_accelerated cooperative_matrix",
    matrix_shapes=[
        {"m": 16, "n": 16, "k": 16, "operand": operand, "accumulator": accumulator}
        for operand, accumulator in [("uint8", "int32"), ("int8", "int32"), ("float16", "float32")]
    ],
)
ADRENO_750 = gpu(
    ADRENO,
    lacks="exact_float16",
    min_subgroup_size=64,
    max_shared_memory=32768,
    max_workgroup_count=[65535] * 3,
    max_binding_range=1 << 27,
)


@pytest.mark.parametrize(
    ("target", "is_fast"),
    [
        *[(name, True) for name in ("adreno", "mali", "amd", "a750", "g610")],
        *[(name, False) for name in ("apple", "m1", "software", "portable", "adreno,no-int8_dot")],
        (ADRENO_750, True),
        (RX_7900, True),
        (gpu(AMD), False),
        (gpu(NVIDIA), False),
        (gpu(ARM, lacks="int8_dot"), False),
        (gpu(APPLE, "int8_dot_accelerated"), False),
        (gpu(HONEYKRISP), False),
    ],
)
def test_packed_dot_products_are_the_default_wherever_they_are_not_emulated(target, is_fast):
    artifact = compiled(Linear("w8a8", 1, 16, 4).module(), resolve_target(target))
    assert ("int8_dot" in artifact.manifest.features) == is_fast


@pytest.mark.parametrize(("name", "device"), [("navi31", RX_7900), ("a750", ADRENO_750)])
def test_a_chip_gives_the_shaders_of_its_device(name, device):
    named, described = (
        compiled(Linear("w8a8", 40, 64, 32).module(), resolve_target(target)) for target in (name, device)
    )
    assert named.manifest.target == name
    assert list(map(bytes, named.shaders)) == list(map(bytes, described.shaders))
    assert ("shape_16x16x16_i8" in named.manifest.features) == (name == "navi31")


@pytest.mark.parametrize(
    ("device", "name"),
    [
        (RX_7900, "navi31"),
        (RX_7900 | {"min_subgroup_size": 64}, "navi21"),
        (RX_7900 | {"name": "AMD Radeon RX 9070 XT (RADV GFX1201)"}, "gfx1201"),
        (gpu(AMD), "navi21,no-float64"),
        (gpu(AMD, max_shared_memory=32768), "amd"),
        (ADRENO_750, "a750"),
        (gpu(ARM, lacks="int8_dot", min_subgroup_size=8), "mali,no-int8_dot"),
        (gpu(APPLE, max_bindings=31), "apple"),
        (gpu(NVIDIA, max_shared_memory=16384), "portable"),
        (gpu(0x1234), "portable"),
    ],
)
def test_the_nearest_target_is_one_that_the_device_can_run(device, name):
    assert nearest_target(device) == name


@pytest.mark.parametrize(
    ("problem", "family"),
    [(Linear("w8a8", 64, 32, 64), "matrix"), (Attention(1, 1, 64, 32, 16, 16), "matrix_attention")],
)
def test_a_workgroup_of_matrices_has_no_more_subgroups_than_the_device_allows(problem, family):
    target, config = resolve_target(RX_7900 | {"max_workgroup_subgroups": 2}), {"workgroup": 256}
    artifact = compiled(problem.module(), target, config | {"variant": family}, precision="f16")
    assert {kernel.workgroup for kernel in artifact.manifest.kernels if kernel.subgroup} == {64}


def test_a_feature_that_is_left_out_takes_along_what_rests_on_it():
    assert not resolve_target("navi31,no-cooperative_matrix").matrices
    alone = resolve_target("navi31,no-subgroup_shuffle,no-float16")
    assert (alone.subgroup, alone.matrices) == (1, ())
    assert not alone.features & {"subgroup_shuffle", "float16", "round_float16", "exact_float16"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rtx4090", r"unknown target 'rtx4090'.* ad102 \(GeForce RTX 40\)"),
        ("mali,int8_dot", "has 'int8_dot' where it needs no-FEATURE"),
        ("mali,no-dots", "The features are .*int8_dot"),
        ("mali,no-int8dot", r"Did you mean int8_dot\?"),
    ],
)
def test_a_bad_name_is_refused_with_the_choices(name, message):
    with pytest.raises(UsageError, match=message):
        resolve_target(name)


def test_the_manual_lists_each_chip():
    text = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([^|]+) \| (\d+) \| (\d+) KiB", text, re.MULTILINE)
    assert rows == [
        (name, chip.sold_as, str(chip.subgroup), str(chip.shared_memory // 1024))
        for name, chip in CHIPS.items()
    ]
