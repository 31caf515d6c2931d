"""Each mistake gets a short message that names its cause, a non-zero status, and no partial output."""

import os
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from pipeline import InputError
from pipeline._artifact import artifact as artifact_module
from pipeline._runtime.npz import read_npz
from pipeline.runtime import devices
from support.command import command, process
from support.programs import DEMO, SUBTRACT, identity, saved

ELIDED = """func.func @main() -> tensor<4xf32> {
  %w = arith.constant dense_resource<__elided__> : tensor<4xf32>
  return %w : tensor<4xf32>
}"""
UNSUPPORTED = """func.func @main(%x: f32) -> f32 {
  %y = complex.create %x, %x : complex<f32>
  %z = complex.abs %y : complex<f32>
  return %z : f32
}"""
HUGE = """func.func @main() -> tensor<1000000x1000000xf32> {
  %w = arith.constant dense<1.0> : tensor<1000000x1000000xf32>
  return %w : tensor<1000000x1000000xf32>
}"""


def files():
    return [path.name for path in Path().iterdir()]


@pytest.mark.parametrize(
    ("name", "contents", "phrases"),
    [
        ("model.mlir", "", ["model.mlir", "empty"]),
        ("model.mlir", "// nothing\n", ["no public function"]),
        ("model.mlir", DEMO.read_text()[:900], ["model.mlir:"]),
        ("model.mlir", identity("f32").replace("return %x", "return %y"), ["model.mlir:2", "undeclared"]),
        ("model.mlir", identity("f32").replace("-> f32", "-> i32"), ["model.mlir:2", "i32"]),
        ("model.mlir", UNSUPPORTED, ["model.mlir:2", "complex.create"]),
        ("model.mlir", ELIDED, ["__elided__"]),
        ("model.mlir", HUGE, ["model.mlir:2", "1000000x1000000", "limit"]),
        ("model.mlir", SUBTRACT, ["dynamic", "--shape a="]),
        ("model.mlirbc", "ML\xefR\x01", ["model.mlirbc"]),
        ("model.safetensors", "weights", ["model.safetensors", ".onnx"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_model(name, contents, phrases, no_driver):
    Path(name).write_bytes(contents.encode("latin-1"))
    command("compile", name).refused(*phrases)
    assert files() == [name]


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        (["--emit", "llvm"], ["llvm", "imported, optimized"]),
        (["--target", "voodoo"], ["voodoo", "portable"]),
        (["--target", "missing.json"], ["missing.json", "No such file"]),
        (["--target", DEMO], ["pipeline devices --json"]),
        (["--keep", "gelu"], ["gelu", "softmax"]),
        (["--shape", "x"], ["--shape input_ids=1..8x128"]),
        (["--shape", "x=-1"], ["--shape x=-1"]),
        (["--shape", "z=2"], ["no such input"]),
        (
            [f"--shape={flag}" for flag in ("a=1", "a=2", "a=3", "b=1", "b=2")],
            ["b 2 shapes", "3 entry points"],
        ),
        (["--precision", "f8"], ["f16"]),
        (["--disable", "everything"], ["everything", "fold-qdq"]),
        (["--emit", "linalg", "--spv-dir", "out"], ["--spv-dir"]),
        (["--emit", "linalg", "--json"], ["-o"]),
        (["-o", "nowhere/out.vkm"], ["no directory nowhere"]),
        (["-o", "."], ["is a directory"]),
        (["-o", DEMO], ["is an input"]),
    ],
    ids=lambda value: str(value[0]),
)
def test_a_bad_flag(flags, phrases, no_driver):
    command("compile", DEMO, *flags).refused(*phrases)
    assert not files()


@pytest.mark.parametrize("name", ["compile", "run", "verify", "inspect", "bench"])
@pytest.mark.parametrize("file", ["missing.mlir", "missing.vkm"])
def test_a_missing_file(name, file, driver):
    command(name, file).refused(file)


@pytest.mark.parametrize("arguments", [["run", DEMO], ["verify", DEMO], ["bench", DEMO], ["devices"]])
def test_a_missing_driver(arguments, no_driver):
    command(*arguments).refused("Vulkan", "mesa-vulkan-drivers")


def test_an_unknown_device(driver):
    command("run", DEMO, "--device", "voodoo").refused("voodoo", devices()[0].name)


@pytest.mark.parametrize(("extra", "name"), [("torch", "model.pt2"), ("onnx", "model.onnx")])
def test_a_missing_extra_names_the_install_command(extra, name, monkeypatch, no_driver):
    monkeypatch.setitem(sys.modules, extra, None)
    command("compile", saved("bytes", name)).refused("pip install", f"[{extra}]")


def test_an_artifact_is_not_a_model(driver):
    command("compile", DEMO).succeeded()
    command("run", "demo.vkm", "--device", "reference").refused("only shaders")
    command("run", "demo.vkm", "--shape", "x=2x16").refused("--shape")
    command("compile", "demo.vkm", "-o", "again.vkm").refused("demo.vkm")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-40], lambda data: data[:99] + data[100:]]
)
def test_a_damaged_artifact(damage, no_driver):
    command("compile", DEMO).succeeded()
    Path("demo.vkm").write_bytes(damage(Path("demo.vkm").read_bytes()))
    command("inspect", "demo.vkm").refused("demo.vkm")


@pytest.mark.parametrize(
    ("arrays", "phrases"),
    [
        ({"x": np.ones((2, 15), "f")}, ["'x'", "float32[2x16]", "float32[2x15]"]),
        ({"x": np.ones((2, 16))}, ["'x'", "float64"]),
        ({"x": np.array(["text"])}, ["'x'"]),
        ({"input": np.ones((2, 16), "f")}, ["'input'", "x: float32[2x16]"]),
        ({"x": np.ones((2, 16), "f"), "arr_0": np.ones((2, 16), "f")}, ["twice"]),
        ({}, ["'x' is missing"]),
    ],
)
def test_wrong_inputs(arrays, phrases, driver):
    np.savez("in.npz", **arrays)
    command("run", DEMO, "--inputs", "in.npz", "--outputs", "out.npz").refused(*phrases)
    assert files() == ["in.npz"]


def test_a_damaged_npz_is_refused_or_read_right():
    model, values = saved(identity("tensor<4xi32>")), np.int32([1, 2, 3, 4])
    np.savez_compressed("good.npz", values)
    good = Path("good.npz").read_bytes()
    for at in range(len(good)):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 0x81]) + good[at + 1 :]):
            Path("in.npz").write_bytes(damaged)
            try:
                arrays = read_npz(Path("in.npz"))
            except InputError as error:
                assert "in.npz" in str(error)
            else:
                assert all(np.array_equal(array, values) for array in arrays.values())
    np.save("in.npy", values)
    command("run", model, "--inputs", "in.npy", "--device", "reference").refused("numpy.savez")


def test_an_npz_is_never_unpickled():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    np.savez("in.npz", x=np.array([Trap()]))
    command("run", DEMO, "--inputs", "in.npz", "--device", "reference").refused("not an array of numbers")
    assert not Path("sprung").exists()


@pytest.mark.models
@pytest.mark.parametrize(
    "arguments",
    [
        ["compile", DEMO],
        ["compile", DEMO, "--emit", "linalg"],
        ["run", DEMO, "--device", "reference"],
        ["inspect", DEMO, "--html", "--no-times"],
    ],
)
def test_a_full_disk_leaves_the_old_file(arguments, no_driver):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    saved("old", "out")
    process(*arguments, "-o", "out", python=["-B"], preexec_fn=fill_disk).refused("cannot write", "too large")
    assert files() == ["out"] and Path("out").read_text() == "old"


def test_an_interrupt_leaves_the_old_file(monkeypatch, no_driver):
    def interrupted(file, members):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(artifact_module, "write_archive", interrupted)
    outcome = command("compile", DEMO, "-o", saved("old", "out"))
    assert (outcome.status, outcome.stderr.strip()) == (130, "")
    assert files() == ["out"] and Path("out").read_text() == "old"
