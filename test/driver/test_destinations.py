"""No command overwrites a file that it reads, or that the user has edited."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pipeline
from onnx_import.graphs import Graph, floats
from pipeline._runtime.tuning_file import default_path
from support.command import command, process
from support.programs import DEMO

PORTABLE = ("--target", "portable")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(arguments, *phrases):
    before = contents()
    command(*arguments).refused(*phrases)
    assert contents() == before


@pytest.fixture
def files(monkeypatch, tmp_path):
    graph = Graph()
    model = graph.model(graph.MatMul(graph.input(floats(2, 8), "x"), floats(8, 4)))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    shutil.copy(DEMO, "demo.mlir")
    np.savez("in.npz", x=floats(2, 8))
    Path("link").symlink_to("weights.bin")
    Path("hard").hardlink_to("model.onnx")
    Path("folder").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    default_path().parent.mkdir()
    parts = [f"big-0000{number}-of-00002.gguf" for number in (1, 2)]
    others = ["plugin.py", "device.json", "tuning.json", "folder/config.json", "folder/model.safetensors"]
    for name in [*parts, *others, default_path()]:
        Path(name).write_text("{}")


@pytest.mark.parametrize(
    "line",
    [
        "compile model.onnx -o model.onnx",
        "compile model.onnx -o weights.bin",
        "compile model.onnx -o folder/../weights.bin --emit linalg",
        "compile model.onnx -o link",
        "compile model.onnx -o hard",
        "compile model.onnx --tuning-bundle weights.bin",
        "compile model.onnx --tuning tuning.json -o tuning.json",
        "compile model.onnx -o quant-pipeline/tuning.json",
        "compile model.onnx --target device.json -o device.json",
        "compile model.onnx --load-pass-plugin plugin.py -o plugin.py",
        "compile big-00001-of-00002.gguf -o big-00002-of-00002.gguf",
        "compile folder -o folder/model.safetensors",
        "run model.onnx --inputs in.npz --outputs in.npz",
        "run model.onnx --outputs weights.bin",
        "run model.onnx --target device.json --outputs device.json",
        "inspect model.onnx --html -o weights.bin",
        "tune model.onnx -o hard",
        "opt demo.mlir --cse -o demo.mlir",
        "opt demo.mlir --load-pass-plugin plugin.py -o plugin.py",
    ],
)
def test_no_output_replaces_an_input(line, files):
    assert_refused(line.split(), "it is an input of this command")


def test_opt_keeps_its_standard_input(files):
    with Path("demo.mlir").open() as source:
        process("opt", "-o", "demo.mlir", stdin=source).refused("it is an input")


def test_external_data_is_found_in_subgraphs_and_attributes():
    weight = numpy_helper.from_array(floats(4), "weight")
    branch = helper.make_graph(
        [helper.make_node("Constant", [], ["inner"], value=weight)],
        "branch",
        [],
        [onnx.ValueInfoProto(name="inner")],
    )
    graph = Graph()
    model = graph.model(graph.If(graph.input(np.array(True)), then_branch=branch, else_branch=branch))
    onnx.save(
        model,
        "model.onnx",
        save_as_external_data=True,
        location="data",
        size_threshold=0,
        convert_attribute=True,
    )
    assert_refused(["compile", "model.onnx", "-o", "data"], "it is an input")


def test_a_named_output_is_replaced_unless_it_is_read_only(monkeypatch):
    Path("out.vkm").write_text("old")
    with monkeypatch.context() as patch:
        # Root may write to any file.
        patch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
        assert_refused(["compile", DEMO, *PORTABLE, "-o", "out.vkm"], "read-only")
    command("compile", DEMO, *PORTABLE, "-o", "out.vkm").succeeded()
    pipeline.Artifact.read("out.vkm")


@pytest.mark.parametrize(
    ("arguments", "edited"),
    [
        (["export-runtime", "vkm"], "vkm/src/model.c"),
        (["export-runtime", "vkm"], "vkm/CMakeLists.txt"),
        (["compile", DEMO, *PORTABLE, "--spv-dir", "out"], "out/manifest.json"),
        (["compile", DEMO, *PORTABLE, "--spv-dir", "out"], "out/kernels/0.spv"),
        (
            ["compile", DEMO, "--emit", "optimized", "-o", "out.mlir", "--dump-ir", "ir"],
            "ir/03-optimize.mlir",
        ),
        (["inspect", DEMO, *PORTABLE, "--html", "--no-times"], "demo.html"),
    ],
)
def test_a_file_that_we_name_is_replaced_only_without_edits(arguments, edited):
    command(*arguments).succeeded()
    command(*arguments).succeeded()
    Path(edited).write_bytes(b" " + Path(edited).read_bytes())
    assert_refused(arguments, "edited", edited)
    Path(edited).unlink()
    command(*arguments).succeeded()
    assert Path(edited).exists()


def test_a_dump_is_not_replaced_while_it_is_compiled():
    command("compile", DEMO, *PORTABLE, "--dump-ir", "ir").succeeded()
    assert_refused(["compile", "ir/01-import-model.mlir", *PORTABLE, "--dump-ir", "ir"], "it is an input")


def test_kernels_of_one_model_give_way_to_those_of_another(files):
    for model in (DEMO, "model.onnx", DEMO):
        command("compile", model, *PORTABLE, "--no-tuning", "--spv-dir", "out").succeeded()
    assert Path("out/kernels/1.spv").read_bytes() == pipeline.Artifact.read("demo.vkm").shaders[1]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_an_export_of_another_release_is_updated(is_recorded, monkeypatch):
    header, old = Path("vkm/include/vkm.h"), b"an older header"
    header.parent.mkdir(parents=True)
    header.write_bytes(old)
    record = Path("vkm/.pipeline.sha256" if is_recorded else "release.sha256")
    record.write_text(f"{hashlib.sha256(old).hexdigest()}  include/vkm.h\n")
    if not is_recorded:
        monkeypatch.setattr(sys.modules["pipeline._cli.export_runtime"], "_UNRECORDED_EXPORT", record)
    command("export-runtime", "vkm").succeeded()
    assert b"vkm_model_load" in header.read_bytes()
