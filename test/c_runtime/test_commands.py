"""`pipeline export-runtime`, `vkm-run`, and the manual's program."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipeline
from pipeline._artifact.dtypes import ITEM_SIZES, numpy_dtype
from pipeline._artifact.manifest import EntryPoint, Span, TensorInfo
from pipeline._c_runtime import SOURCES
from support.broken import sound
from support.c_runtime import build
from support.command import Outcome, command
from support.handmade import (
    ARENA,
    BIAS,
    FIRST_TOTAL,
    STATE,
    accumulator,
    biased,
    changing,
    language_model,
    needing,
    passing,
    program,
    ranged,
    slot,
)
from support.tools import ROOT, require_program, run

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
MANUAL = (ROOT / "docs/c.md").read_text()


@pytest.fixture
def vkm_run(c_runtime):
    def call(*arguments, **options):
        result = subprocess.run([c_runtime.command, *arguments], capture_output=True, text=True, **options)
        return Outcome(result.returncode, result.stdout, result.stderr)

    return call


def listing(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def test_an_export_replaces_an_earlier_one_but_no_other_project():
    command("export-runtime", "deep/vkm").succeeded()
    Path("deep/vkm/include/vkm.h").unlink()
    command("export-runtime", "deep/vkm").succeeded()
    others = [f"--exclude={name}" for name in (".pipeline.sha256", "__init__.py", "__pycache__", "generate")]
    run("diff", "--recursive", *others, "deep/vkm", SOURCES)
    Path("CMakeLists.txt").write_text("project(app)")
    command("export-runtime", ".").refused("not written by this command: CMakeLists.txt")
    command("export-runtime", "CMakeLists.txt").refused("CMakeLists.txt")
    assert listing() == ["CMakeLists.txt", "deep"]
    assert Path("CMakeLists.txt").read_text() == "project(app)"


def test_every_type_crosses_as_numpy_saves_it(vkm_run, driver):
    arrays = [np.array([[1, 0, 1]] * 3).astype(numpy_dtype(name)) for name in ITEM_SIZES]
    arrays += [np.full(shape, 5, np.float32) for shape in [(), (0,), (7,), (1,) * 32]]
    # Each result is its input, where that lies.
    tensors = [
        TensorInfo(str(n), x.shape, x.dtype.name, Span(ARENA, 128 * n, 128)) for n, x in enumerate(arrays)
    ]
    program(EntryPoint("main", tuple(tensors), tuple(tensors), ())).save("model.vkm")
    for n, x in enumerate(arrays):
        np.save(f"{n}.npy", x)
    vkm_run("model.vkm", "new/folder", *(f"{n}.npy" for n in range(len(arrays)))).succeeded()
    for n, x in enumerate(arrays):
        y = np.load(f"new/folder/{n}.npy")
        assert (y.view(x.dtype).shape, y.tobytes()) == (x.shape, x.tobytes())
        assert y.dtype == x.dtype or (y.dtype.kind == "V" and x.dtype.isbuiltin == 2)


@pytest.mark.parametrize(
    ("x", "version"),
    [(np.asfortranarray(X), (1, 0)), (X.astype(">f4"), (2, 0)), (np.asfortranarray(X, ">f4"), (3, 0))],
)
def test_order_and_version_do_not_matter(vkm_run, driver, x, version):
    program(passing(X.shape, X.dtype)).save("model.vkm")
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version)
    vkm_run("model.vkm", ".", "x.npy").succeeded()
    assert_array_equal(np.load("0.npy"), X, strict=True)


def test_results_have_the_shapes_of_the_call(vkm_run, driver):
    program(ranged()).save("model.vkm")
    np.save("a.npy", np.ones((2, 3), np.int32))
    vkm_run("model.vkm", "out", "a.npy", "a.npy", "--device", "0", "--cache", "cache").succeeded()
    assert_array_equal(np.load("out/0.npy"), 2 + BIAS[:6].reshape(2, 3))
    assert listing("out") == ["0.npy", "1.npy"]


def test_entry_points_are_listed_and_chosen(vkm_run, driver):
    sound().save("model.vkm")
    assert "main\n  input  a: int32[1..4x2..16]\n" in vkm_run("model.vkm").succeeded()
    accumulator().save("model.vkm")
    vkm_run("--entry", "peek", "model.vkm", "out").succeeded()
    assert_array_equal(np.load("out/0.npy"), FIRST_TOTAL)
    vkm_run("--entry", "step", "model.vkm", "out").refused("too few inputs: got 0 for step(x: int32[4])")
    program(biased("\x1b[2J")).save("model.vkm")
    assert vkm_run("model.vkm").succeeded().startswith("?[2J")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "x.npy: it is cut short"),
        (lambda data: data[:40], "x.npy: its header is damaged"),
        (lambda data: b"PK" + data, "x.npy: it is not a .npy file"),
        (lambda data: data.replace(b"<i4", b"<c8"), "not booleans, integers or floats"),
        (lambda data: data.replace(b"(4,)", b"(-4)"), "its header is damaged"),
        (lambda data: data.replace(b"(4,), }" + b" " * 20, b"(4" + b"0" * 21 + b",),}"), "too large"),
        (lambda data: data.replace(b"<i4", b"<f4"), "wrong type: expected int32[4], got float32[4]"),
    ],
)
def test_a_bad_input_is_named_and_nothing_is_written(vkm_run, driver, change, message):
    program(biased()).save("model.vkm")
    np.save("x.npy", BIAS[:4])
    Path("x.npy").write_bytes(change(Path("x.npy").read_bytes()))
    vkm_run("model.vkm", "out", "x.npy").refused(message)
    assert not Path("out").exists()


def test_attachments_are_listed(vkm_run):
    artifact = language_model()
    artifact.save("model.vkm")
    listed = vkm_run("model.vkm").succeeded()
    for name, data in artifact.attachments.items():
        assert f"\nattachment {name}: {len(data)} bytes\n" in listed


def test_a_seed_reaches_the_model(vkm_run, driver):
    peek = accumulator().manifest.entry_points[1]
    program(peek, state=(TensorInfo("random", (4,), "uint32", slot(0, 4, STATE)),)).save("model.vkm")
    vkm_run("model.vkm", "out", "--seed", str(2**64 - 2)).succeeded()
    assert np.load("out/0.npy").tolist() == [-2, -1, 0, 0]
    for seed in ("-1", str(2**64), "1.5", " 1", ""):
        vkm_run("model.vkm", "out", "--seed", seed).refused("a seed is a whole number")


def test_wrong_use_and_a_failure_to_write(vkm_run, driver):
    assert vkm_run("--help").succeeded().startswith("Usage: vkm-run")
    for arguments in [(), ("--colour", "model.vkm"), ("model.vkm", "out", "--entry")]:
        vkm_run(*arguments).refused("Usage: vkm-run")
    vkm_run("none.vkm", "out").refused("none.vkm: No such file")
    program(ranged()).save("model.vkm")
    np.save("0.npy", np.ones((2, 3), np.int32))
    vkm_run("model.vkm", "model.vkm", "0.npy", "0.npy").refused("cannot write model.vkm/0.npy")
    Path(".1.partial/taken").mkdir(parents=True)
    np.save("x.npy", np.ones((2, 3), np.int32))
    vkm_run("model.vkm", ".", "x.npy", "x.npy").refused("cannot write ./1.npy")
    assert listing() == [".1.partial", "0.npy", "model.vkm", "x.npy"]
    assert (np.load("0.npy") == 1).all()


def test_a_feature_is_turned_off_by_a_flag_or_the_variable(vkm_run, driver, monkeypatch):
    needing("int16").save("model.vkm")
    np.save("x.npy", BIAS[:4])
    call, off = ("model.vkm", "out", "x.npy"), "the feature int16 (it is turned off)"
    vkm_run(*call, "--disable-feature", "int8").succeeded()
    vkm_run(*call, "--disable-feature", "int16", "--disable-feature", "int8").refused(off)
    vkm_run(*call, "--disable-feature", "int8,int1").refused(
        "no feature named 'int1'. Choose from int8, int16"
    )
    monkeypatch.setenv("PIPELINE_DISABLE_FEATURES", "float16, int16")
    vkm_run(*call).refused(off)


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)


def test_the_manuals_program_prints_the_models_result(driver):
    Path("examples").symlink_to(ROOT / "examples")
    Path("main.c").write_text(blocks("c")[0])
    Path("CMakeLists.txt").write_text(blocks("cmake")[0])
    require_program("cmake")
    *lines, last = re.findall(r"^\$ (.*)", "".join(blocks("console")), re.MULTILINE)
    for program_name, *arguments in map(str.split, lines):
        command(*arguments).succeeded() if program_name == "pipeline" else run(program_name, *arguments)
    expected = pipeline.load("demo.vkm")(np.arange(32, dtype="f4").reshape(2, 16) / 32)
    printed = run(*last.split())
    assert printed.split() == [f"{value:.4f}" for value in expected.ravel()]
    assert printed in MANUAL


def test_the_manuals_code_is_clean_c_and_cpp():
    Path("android").mkdir()
    Path("android/asset_manager.h").write_text(
        """
        typedef struct AAsset AAsset;
        typedef struct AAssetManager AAssetManager;
        enum { AASSET_MODE_BUFFER = 3 };
        AAsset *AAssetManager_open(AAssetManager *, const char *, int);
        const void *AAsset_getBuffer(AAsset *);
        long AAsset_getLength64(AAsset *);
        void AAsset_close(AAsset *);
        """
    )
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", "-I", SOURCES / "include", "-I."]
    for language in (["-xc", "-std=c99"], ["-xc++", "-std=c++11"]):
        run(require_program("gcc"), *language, *flags, "-", input="".join(blocks("c")))


@pytest.mark.models
@pytest.mark.parametrize("shared", ["ON", "OFF"])
@pytest.mark.parametrize(
    ("compiler", "system", "made"),
    [
        ("gcc", "Linux", b"\x7fELF"),
        ("clang", "Linux", b"\x7fELF"),
        ("aarch64-linux-gnu-gcc", "Linux", b"\x7fELF"),
        ("x86_64-w64-mingw32-gcc", "Windows", b"MZ"),
    ],
)
def test_it_builds_without_warnings(compiler, system, made, shared):
    chosen = [f"CMAKE_C_COMPILER={require_program(compiler)}", f"CMAKE_SYSTEM_NAME={system}"]
    (program,) = build(SOURCES, Path("build"), *chosen, f"BUILD_SHARED_LIBS={shared}").glob("vkm-run*")
    assert program.read_bytes().startswith(made)


def test_a_changed_input_is_written_beside_the_results(vkm_run, driver):
    program(changing()).save("model.vkm")
    np.save("x.npy", np.arange(4, dtype=np.int32))
    assert "cache: int32[4], changed in place" in vkm_run("model.vkm").succeeded()
    vkm_run("model.vkm", "results", "x.npy", "x.npy").succeeded()
    assert listing("results") == ["0.npy", "input1.npy"]
    assert [np.load(name).tolist() for name in ("x.npy", "results/input1.npy")] == [
        [0, 1, 2, 3],
        [0, 2, 4, 6],
    ]


def test_no_result_replaces_an_input(vkm_run, driver):
    program(biased()).save("model.vkm")
    np.save("0.npy", np.zeros(4, np.int32))
    vkm_run("model.vkm", ".", "0.npy").refused("the call reads that file")
    assert (listing(), np.load("0.npy").tolist()) == (["0.npy", "model.vkm"], [0] * 4)
