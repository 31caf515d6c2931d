"""Kernels from a plugin file on each command, from an installed package, and for each front end's ops."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import parser

import pipeline
from custom_kernels.kernels import PLUGIN, check, floats, one_op, pointwise
from support.command import command

MODEL, FLAG = PLUGIN.with_suffix(".mlir"), ("--load-pass-plugin", PLUGIN)
CODES = np.arange(72, dtype=np.int8).reshape(6, 12)
SHUFFLED = CODES[:, [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_run_verify_and_inspect_take_the_plugin(driver):
    np.savez("in.npz", codes=CODES)
    for device in ("reference", "0"):
        (result,) = command("run", MODEL, *FLAG, "-i", "in.npz", "--device", device, "--json").json()[
            "outputs"
        ]
        assert_array_equal(result["values"], SHUFFLED)
    assert command("verify", MODEL, *FLAG, "--json").json()["verified"]
    assert "npu.shuffle" in command("inspect", MODEL, *FLAG).succeeded()


@pytest.mark.models
def test_so_do_the_other_commands_that_compile(driver):
    assert "npu.shuffle" in command("bench", MODEL, *FLAG, "--seconds", "0.001", "--profile").succeeded()
    assert command("tune", MODEL, *FLAG, "-o", "tuning.json", "--json").json()["results"] == []
    assert (
        "pipeline.spirv" in command("opt", MODEL, *FLAG, "--allow-unregistered-dialect", "--fuse").succeeded()
    )
    command("compile", MODEL).refused("npu.shuffle", "A plugin can supply")


def test_the_artifact_needs_no_plugin(driver):
    command("compile", MODEL, *FLAG, "-o", "model.vkm", "--spv-dir", "loose").succeeded()
    assert_array_equal(pipeline.load("model.vkm")(CODES), SHUFFLED)
    assert (
        json.loads(Path("loose/manifest.json").read_text())["program"]["kernels"][1]["kind"] == "npu.shuffle"
    )
    assert Path("loose/kernels/1.spv").exists()
    command("inspect", "model.vkm", "--html", "-o", "page.html").succeeded()
    assert "npu.shuffle" in Path("page.html").read_text()


def test_an_installed_package_needs_no_flag(tmp_path, monkeypatch):
    shutil.copy(PLUGIN, "installed_shuffle.py")
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    entries = [
        "npu.shuffle = installed_shuffle:SHUFFLE",
        "my.op = installed_shuffle:SHUFFLE",
        "my.gone = gone:X",
    ]
    Path("mine-1.dist-info/entry_points.txt").write_text("\n".join(["[pipeline.kernels]", *entries]))
    monkeypatch.syspath_prepend(tmp_path)
    assert_array_equal(pipeline.load(MODEL, "reference")(CODES), SHUFFLED)
    assert "npu.shuffle" in {
        kernel.kind for kernel in pipeline.compile(MODEL, target="portable").manifest.kernels
    }
    for name, message in [
        ("my.op", "is no Kernel for the op of that name"),
        ("my.gone", "cannot load the kernel"),
    ]:
        with pytest.raises(pipeline.UsageError, match=message):
            pipeline.compile(one_op(name=name))


SCALE = pointwise(
    "mylib.scale",
    lambda op: f"%by = arith.constant {op.attributes['by']} : f32\n %y0 = arith.mulf %x0, %by : f32",
    lambda op, x: x * op.attributes["by"],
)


def test_a_custom_op_of_onnx(driver):
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "mylib" : 1]>
        scaled (float[2, 4] x) => (float[2, 4] y) <float[2, 4] scaled> {
            scaled = mylib.scale <by = 1.5> (x)
            y = Relu(scaled)
        }""")
    check(model, [SCALE], [x := floats(2, 4)], [np.maximum(1.5 * x, 0)])


@pytest.mark.models
def test_verify_holds_the_reference_against_pytorchs_own_op(driver):
    import torch

    @torch.library.custom_op("mylib::scale", mutates_args=())
    def scale(x: torch.Tensor, by: float) -> torch.Tensor:
        return x * by

    scale.register_fake(lambda x, by: torch.empty_like(x))

    class Scaled(torch.nn.Module):
        def forward(self, x):
            return scale(x + 1, 1.5)

    program = torch.export.export(Scaled(), (torch.from_numpy(floats(2, 4)),))
    assert pipeline.verify(program, kernels=[SCALE]).verified
    assert not pipeline.verify(program, kernels=[replace(SCALE, reference=lambda op, x: x)]).passed
