import gc
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from torch_mlir import ir

import pipeline
from pipeline._cli.flags import parse_shapes
from pipeline._driver.loading import MODEL_SUFFIXES
from pipeline._driver.phases import all_stages
from pipeline._frontends import _FORMATS
from support.cases import CASES
from support.command import command, process
from support.programs import DEMO, SUBTRACT, saved
from support.tools import validate_shaders


@pytest.mark.parametrize(
    ("phase", "present", "absent"),
    [
        ("imported", "arith.maximumf", "math.roundeven"),
        ("optimized", "quant.qcast", "arith.maximumf"),
        ("linalg", "math.roundeven", "quant."),
        ("dispatches", "@dispatch_1", "spirv.module"),
        ("spirv", "spirv.module", "quant."),
    ],
)
def test_emit(phase, present, absent, no_driver):
    text = command("compile", DEMO, "--emit", phase).succeeded()
    assert present in text and absent not in text
    assert ir.Module.parse(text, ir.Context()).operation.verify()
    assert command("compile", DEMO, "--emit", phase, "-o", "out.mlir").succeeded() == ""
    assert Path("out.mlir").read_text() == text


@pytest.mark.parametrize("phase", ["imported", "optimized", "linalg", "dispatches"])
def test_emitted_ir_compiles_to_the_same_results(phase, driver):
    case = CASES["near_ties"]
    command("compile", case.path, "--emit", phase, "-o", "out.mlir").succeeded()
    case.check(pipeline.load(pipeline.compile("out.mlir"))(*case.arrays("inputs")))


def test_dumps_and_timing_follow_the_table_of_passes(no_driver):
    text = command("compile", DEMO, "--dump-ir", "ir", "--timing").succeeded()
    dumps, names = sorted(Path("ir").iterdir()), [stage.name for stage in all_stages()]
    assert [dump.name for dump in dumps] == [
        f"{number:02}-{name}.mlir" for number, name in enumerate(names, 1)
    ]
    assert "quant.qcast" in dumps[2].read_text() and "quant.qcast" not in dumps[3].read_text()
    assert all(
        f'pipeline.after = "{name}"' in dump.read_text()
        for dump, name in zip(dumps[4:], names[4:], strict=True)
    )
    assert [line.split()[1] for line in text.splitlines()[1:-2]] == names


def test_kernels_for_another_engine(no_driver):
    command("compile", DEMO, "--emit", "spirv", "--spv-dir", "out").succeeded()
    program = json.loads(Path("out/manifest.json").read_text())["program"]
    artifact = pipeline.compile(DEMO)
    shaders = [Path(f"out/kernels/{number}.spv").read_bytes() for number in range(len(program["kernels"]))]
    validate_shaders(shaders)
    assert tuple(shaders) == artifact.shaders
    for written, dispatch in zip(
        program["entry_points"][0]["dispatches"], artifact.manifest.entry_points[0].dispatches, strict=True
    ):
        assert tuple(written["grid"]) == dispatch.grid
        assert [binding["span"] for binding in written["bindings"]] == [
            vars(binding.span) for binding in dispatch.bindings
        ]
    assert {
        number: Path(f"out/buffers/{number}.bin").read_bytes() for number in artifact.data
    } == artifact.data


def test_explain_gives_each_rewrite_its_line(no_driver):
    outcome = command("compile", CASES["cat_two_groups"].path, "--emit", "optimized", "--explain")
    assert outcome.succeeded().startswith(("module", "#map"))
    fired = [
        line for line in outcome.stderr.splitlines() if "split-quantized-cat" in line and "fired" in line
    ]
    line = int(fired[0].split(":")[1])
    assert "tensor.concat" in CASES["cat_two_groups"].path.read_text().splitlines()[line - 1]
    assert all(label in outcome.stderr for label in ("Quantizes", "Dequantizes", "Float bytes", "Dispatches"))


def test_explain_as_json(no_driver):
    report = command("compile", CASES["dq_shape_ops_q"].path, "--explain", "--json").json()
    before, after = report["explanation"]["before"], report["explanation"]["after"]
    assert (before["quantizes"], after["quantizes"], after["dequantizes"], after["float_bytes"]) == (
        1,
        0,
        0,
        0,
    )
    assert before["dispatches"] >= after["dispatches"] == report["dispatches"]


def test_passes_are_added_and_left_out_by_name():
    fake = CASES["fake_quant_is_kept"].path
    assert "qcast" in command("compile", fake, "--emit", "optimized").succeeded()
    assert (
        "qcast"
        not in command("compile", fake, "--emit", "optimized", "--enable", "remove-fake-quant").succeeded()
    )
    assert "maximumf" in command("compile", DEMO, "--emit", "optimized", "--disable", "fold-qdq").succeeded()


def test_the_same_input_gives_the_same_bytes(no_driver):
    Path("elsewhere").mkdir()
    for seed, source in enumerate([DEMO, shutil.copy(DEMO, "elsewhere")]):
        process("compile", source, "-o", f"{seed}.vkm", environment={"PYTHONHASHSEED": str(seed)}).succeeded()
    assert Path("0.vkm").read_bytes() == Path("1.vkm").read_bytes()


def test_auto_is_portable_where_there_is_no_device(no_driver):
    assert command("compile", DEMO, "--json").json()["target"] == "portable"


def test_a_device_describes_itself_for_another_machine(driver, monkeypatch):
    Path("device.json").write_text(command("devices", "--json").succeeded())
    command("compile", DEMO, "-o", "here.vkm").succeeded()
    for variable in driver.environment():
        monkeypatch.setenv(variable, "/nonexistent.json")
    command("compile", DEMO, "-o", "there.vkm", "--target", "device.json").succeeded()
    assert Path("here.vkm").read_bytes() == Path("there.vkm").read_bytes()


def test_shapes_pair_up_in_order():
    assert parse_shapes(["a=1x8", "a=1x32", "b=1,8", "b=1X32", "c=x=4"]) == [
        {"a": (1, 8), "b": (1, 8), "c=x": (4,)},
        {"a": (1, 32), "b": (1, 32), "c=x": (4,)},
    ]


def test_several_shapes_make_several_entry_points(driver):
    shapes = [flag for size in (2, 3) for name in "ab" for flag in ("--shape", f"{name}={size}")]
    command("compile", saved(SUBTRACT), *shapes).succeeded()
    for size in (3, 2):
        np.savez("in.npz", a=np.full(size, 5, "f"), b=np.ones(size, "f"))
        report = command("run", "model.vkm", "--inputs", "in.npz", "--json").json()
        assert report["outputs"][0]["values"] == [4] * size
    np.savez("in.npz", a=np.ones(4, "f"), b=np.ones(4, "f"))
    command("run", "model.vkm", "--inputs", "in.npz").refused("float32[4]", "float32[2]", "float32[3]")


def test_the_runtime_knows_the_same_model_files_as_the_compiler():
    assert set(MODEL_SUFFIXES) == {*_FORMATS, ".gguf"}


def test_a_kept_op_stays_whole_for_one_compilation(driver):
    model = saved("""
        func.func @main(%x: !torch.vtensor<[2,8],f32>) -> !torch.vtensor<[2,8],f32> {
          %axis = torch.constant.int 1
          %no = torch.constant.bool false
          %y = torch.aten._softmax %x, %axis, %no
            : !torch.vtensor<[2,8],f32>, !torch.int, !torch.bool -> !torch.vtensor<[2,8],f32>
          return %y : !torch.vtensor<[2,8],f32>
        }""")
    assert "call @softmax" in command("compile", model, "--emit", "linalg", "--keep", "softmax").succeeded()
    assert "call" not in command("compile", model, "--emit", "linalg").succeeded()
    assert "(softmax)" in command("verify", model, "--keep", "softmax").succeeded()


def test_compiling_leaves_the_collector_as_it_was():
    before, during = gc.get_threshold(), []
    pipeline.compile(
        CASES["linear_w4"].path, target="portable", progress=lambda *_: during.append(gc.get_threshold()[0])
    )
    assert max(during) > before[0]
    assert gc.get_threshold() == before
    with pytest.raises(pipeline.ModelError):
        pipeline.compile("missing.mlir", target="portable")
    assert gc.get_threshold() == before
