"""Targets that a user describes, and the checks of every target that comes from outside."""

import json
import random
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

import pipeline
from backend.linears import Linear
from pipeline import Target, UsageError, make_target
from pipeline._runtime.features import SHADER_FEATURES
from pipeline.runtime import DeviceInfo
from pipeline_kernels import CHIPS, PROFILES
from support.command import command
from support.marks import repeats
from support.programs import saved
from support.tools import ROOT

DEMO = ROOT / "examples/demo.mlir"
# Only the fields that the first release wrote.
PHONE = DeviceInfo(
    *(0, "A phone", "integrated", 0x13B5, "A driver", "1.3.0", ("int8_dot", "subgroup_shuffle"), 16, 16),
    *(512, (65535, 65535, 65535), 32768, 64, 1 << 28, 16, 1 << 30, 1 << 32),
)


def written(fields):
    Path("target.json").write_text(json.dumps(fields))
    return "target.json"


def configuration(target):
    text = str(pipeline.lower(Linear("w8", 64, 64, 64).module(), "select-kernels", target=target))
    return re.search(r'pipeline.config = "(.*?)"', text)[1]


def test_each_named_target_prints_as_a_file_that_reads_back():
    listed = command("targets").succeeded()
    for name in (*PROFILES, *CHIPS):
        assert f" {name} " in listed
    for name in ("portable", "software", "apple", "ad102,no-int64"):
        assert make_target(written(command("targets", name).json())) == make_target(name)


def test_a_file_starts_from_a_named_target_or_from_scratch():
    based = make_target(written({"base": "mali,no-int8_dot", "name": "mine", "tile": [8, 4]}))
    assert based == make_target(
        "mali", name="mine", tile=(8, 4), features=PROFILES["mali"].features - {"int8_dot"}
    )
    assert make_target(written({"name": "mine", "features": ["int8"]})) == Target("mine", frozenset({"int8"}))


def test_a_target_may_have_any_feature_of_a_device():
    assert Target("all", features=SHADER_FEATURES).features == set(SHADER_FEATURES)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tile": (8, 2)}, ["registers", "rows=8", "columns=2"]),
        ({"tile": (2, 8), "workgroup": 32}, ["registers", "rows=2", "columns=8", "workgroup=32"]),
        ({"tile": (2, 8), "stages_tiles": True}, ["staged", "rows=2", "columns=8"]),
        ({"tile": (2, 2), "parallelism": 1 << 20}, ["registers", "rows=2", "columns=2"]),
        ({"vector_rows": 64}, ["vector"]),
    ],
)
def test_preferences_steer_the_kernels(fields, words):
    assert set(words) <= set(configuration(Target("mine", **{"parallelism": 64} | fields)).split())


def test_printed_ir_keeps_the_whole_target():
    target = make_target("navi31", name="my card", tile=(2, 2), matrices=make_target("navi31").matrices[:1])
    Path("fused.mlir").write_text(str(pipeline.lower(DEMO, "fuse", target=target)))
    resumed = pipeline.compile("fused.mlir")
    assert resumed.manifest.target == "my card"
    assert list(resumed.shaders) == list(pipeline.compile(DEMO, target=target).shaders)


@pytest.mark.parametrize("seed", repeats(range(12), quick=[0]))
def test_any_valid_target_gives_right_kernels_within_its_limits(seed, driver):
    pick = random.Random(seed).choice
    target = Target(
        "drawn",
        max_workgroup_size=(limit := pick([32, 64, 128])),
        max_shared_memory=pick([1024, 16384]),
        workgroup=pick([1, 16, limit]),
        registers=pick([16, 40, 128]),
        tile=(pick([1, 3, 16]), pick([1, 2, 6])),
        parallelism=pick([1, 64, 1 << 20]),
        vector_rows=pick([0, 8, 64]),
        stages_tiles=pick([False, True]),
        simd_lanes=pick([0, 0, 4]),
    )
    linear = Linear(pick(["w4", "w8", "w8a8"]), pick([3, 40]), 64, 40)
    artifact = pipeline.compile(linear.module(), target=target)
    assert max(kernel.workgroup for kernel in artifact.manifest.kernels) <= limit
    assert artifact.manifest.shared_memory <= target.max_shared_memory
    with pipeline.load(artifact, cache=False) as model:
        np.testing.assert_allclose(model(linear.x), linear.expected(), atol=1e-4)


_CUBE = {"rows": 16, "columns": 16, "depth": 16, "operand": "f16"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"features": ["flaot16"]}, "there is no feature flaot16. Did you mean float16?"),
        ({"features": "int8"}, "features must be a list, not 'int8'"),
        ({"max_workgroup": 64}, "there is no field max_workgroup. Did you mean max_workgroup_size?"),
        ({"max_workgroup_size": 0}, "max_workgroup_size must be at least 32, not 0"),
        ({"workgroup": 0}, "workgroup must be at least 1, not 0"),
        ({"workgroup": 48}, "workgroup must be a power of two, not 48"),
        ({"workgroup": 256}, "workgroup is 256, which is more than max_workgroup_size, 128"),
        ({"workgroup": "64"}, "workgroup must be a whole number, not '64'"),
        ({"workgroup": True}, "workgroup must be a whole number, not True"),
        ({"stages_tiles": 1}, "stages_tiles must be true or false"),
        ({"subgroup": 24}, "subgroup must be a power of two, not 24"),
        ({"subgroup": 32}, "a subgroup of 32 needs the feature subgroup_shuffle"),
        ({"registers": 256}, "registers is 256, which is more than max_registers, 128"),
        ({"max_workgroup_count": [1, 0, 1]}, "each of max_workgroup_count must be from 1"),
        ({"max_buffer_bytes": 1 << 31}, "max_buffer_bytes must be at most 1,073,741,824"),
        ({"tile": [4]}, "tile must be a list of 2"),
        ({"tile": [0, 4]}, "a tile has sides of 1 to 64"),
        ({"tile": [16, 16]}, "the sums of a tile of 16×16 do not fit in max_registers, 128"),
        ({"unpacking": "byte"}, "Did you mean bytes?"),
        ({"features": ["exact_float16"]}, "exact_float16 needs the feature round_float16"),
        ({"matrices": [_CUBE]}, "a matrix needs the feature cooperative_matrix"),
        ({"matrices": [_CUBE | {"operand": "f32"}]}, """is "i8" or "f16", not 'f32'"""),
        ({"matrices": [{"rows": 16}]}, "must have the fields rows, columns, depth, operand"),
        ({"name": ""}, "its name must be one line of text"),
    ],
)
def test_a_wrong_description_is_refused(fields, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        make_target(**fields)
    with pytest.raises(UsageError, match=f"^target.json: .*{re.escape(message)}"):
        make_target(written(fields))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"features": ("int8_dots",)}, "there is no feature int8_dots. Did you mean int8_dot?"),
        ({"max_workgroup_size": 0}, "max_workgroup_size must not be 0"),
        ({"max_workgroup_size": "many"}, "max_workgroup_size is not a whole number"),
        ({"subgroup_size": 24}, "subgroup_size must be a power of two, not 24"),
        ({"min_subgroup_size": 32}, "min_subgroup_size is 32, which is more than subgroup_size"),
        ({"max_bindings": 2}, "max_bindings must be at least 4, not 2"),
    ],
)
def test_a_wrong_device_is_refused(fields, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        pipeline.compile(DEMO, target=replace(PHONE, **fields))
    with pytest.raises(UsageError, match=re.escape(message)):
        pipeline.compile(DEMO, target=written([asdict(PHONE) | fields]))


def test_a_device_has_only_its_own_fields():
    old = {name: value for name, value in list(asdict(PHONE).items())[:18]}
    assert make_target(written([old])) == make_target(PHONE)
    assert make_target(replace(PHONE, max_workgroup_size=32)).workgroup == 32
    command("targets", written(old | {"matrix_shape": []})).refused("Did you mean matrix_shapes?")
    command("targets", written(old | {"tile": [8, 8]})).refused("a device has no tile", "pipeline targets")


def test_a_module_may_state_its_target():
    def stating(fields):
        text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }"
        return saved(f'module attributes {{pipeline.target = {{name = "mine", {fields}}}}} {{ {text} }}')

    assert pipeline.compile(stating("workgroup = 32")).manifest.target == "mine"
    assert pipeline.compile(stating("workgroup = 32"), target="mali").manifest.target == "mali"
    command("compile", stating("workgroup = 0")).refused("pipeline.target", "workgroup must be at least 1")
    command("compile", stating("tiles = [2, 2]")).refused("Did you mean tile?")
    command("compile", stating('features = ["int6"]')).refused("there is no feature int6")
