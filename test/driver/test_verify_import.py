"""`verify` starts at the framework, so it finds a wrong import."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import pipeline
from onnx_import.graphs import Graph, codes, floats, scales
from pipeline._frontends.onnx import walk
from pipeline._frontends.pytorch import exporting
from support.command import command
from support.programs import saved


class Counter(torch.nn.Module):
    def __init__(self, step=1.0, factor=1 / 255):
        super().__init__()
        self.step, self.factor = step, factor
        self.register_buffer("count", torch.zeros(1))

    def forward(self, image, *, shift):
        self.count.add_(self.step)
        return {"scaled": image.float() * self.factor + shift}


def exported(*settings):
    return torch.export.export(
        Counter(*settings), (torch.ones(4, dtype=torch.uint8),), {"shift": torch.ones(4)}
    )


def verify(*arguments):
    return command("verify", *arguments, "--device", "reference")


@pytest.fixture
def sigmoid():
    graph = Graph()
    onnx.save(graph.model(graph.Sigmoid(graph.input(floats(2, 3), "x", ["batch", 3]))), "model.onnx")
    return "model.onnx", "--shape", "x=2x3", "--shape", "x=5x3"


def test_a_pt2_is_compared_with_pytorch_in_its_outputs_and_state(monkeypatch):
    torch.export.save(exported(), "model.pt2")
    assert "and the reference with PyTorch" in verify("model.pt2").succeeded()
    for result, settings in enumerate([(1.0, 1 / 256), (2.0, 1 / 255)]):
        monkeypatch.setattr(exporting, "load_program", lambda _, settings=settings: exported(*settings))
        outcome = verify("model.pt2")
        assert (
            outcome.status == 1 and f"the import departs from PyTorch, in result {result}" in outcome.stderr
        )


def test_each_entry_point_is_compared_with_onnx_runtime(sigmoid):
    steps = verify(*sigmoid, "--json").json()["steps"]
    assert [(step["stage"], step["name"], step["skipped"]) for step in steps[:2]] == [
        ("import", "ONNX Runtime", "")
    ] * 2


def test_a_wrong_lowering_fails(sigmoid, monkeypatch):
    monkeypatch.setattr(walk, "LOWERINGS", {"Sigmoid": lambda node: node[0]})
    outcome = verify(*sigmoid, "--json")
    assert outcome.status == 1 and "the import departs from ONNX Runtime" in outcome.stderr
    assert json.loads(outcome.stdout)["passed"] is False


def test_it_says_when_onnx_runtime_is_absent(sigmoid, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    text = verify(*sigmoid).succeeded()
    assert "not compared with ONNX Runtime: it is not installed" in text and "Verified" not in text
    assert "not installed" in verify(*sigmoid, "--json").json()["steps"][0]["skipped"]


def test_it_says_when_onnx_runtime_cannot_run_the_model():
    graph = Graph()
    onnx.save(
        graph.model(graph.Erf(graph.Cast(graph.input(floats(3)), to=onnx.TensorProto.BFLOAT16))), "m.onnx"
    )
    assert "not compared with ONNX Runtime: it cannot run the model" in verify("m.onnx").succeeded()


def test_onnx_runtimes_own_shortcuts_fail_no_import(tmp_path):
    graph, sizes = Graph(), {"K": 64, "N": 16, "block_size": 32, "accuracy_level": 4}
    x, weights = graph.input(floats(2, 64)), codes(np.uint8, 16, 2, 16)
    (tmp_path / "folder").mkdir()
    model = graph.model(graph.microsoft("MatMulNBits", x, weights, scales(16, 2), **sizes))
    onnx.save(model, "folder/packed.onnx", save_as_external_data=True, size_threshold=0)
    assert "and the reference with ONNX Runtime" in verify("folder/packed.onnx").succeeded()
    graph = Graph()
    onnx.save(
        graph.model(graph.MatMulInteger(graph.input(codes(np.uint8, 8, 64)), codes(np.int8, 64, 8))), "m.onnx"
    )
    assert "and the reference with ONNX Runtime" in verify("m.onnx").succeeded()


def test_onnx_runtime_follows_the_links_of_hugging_faces_cache():
    graph = Graph()
    model = graph.model(graph.MatMul(graph.input(floats(2, 8)), floats(8, 4)))
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    onnx.save(model, "blobs/model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name in ("model.onnx", "data"):
        Path("snapshot", name).symlink_to(Path("..", Path("blobs", name).rename(f"blobs/of {name}")))
    assert pipeline.verify("snapshot/model.onnx", device="reference").verified


@pytest.mark.parametrize(
    ("type_", "op", "dialect"),
    [
        ("!torch.vtensor<[4],f32>", "torch.aten.tanh %x : {0} -> {0}", "torch-dialect MLIR"),
        ("tensor<4xf32>", "tosa.tanh %x : ({0}) -> {0}", "TOSA"),
        ("tensor<4xf32>", "stablehlo.tanh %x : {0}", "StableHLO"),
    ],
)
def test_it_says_when_the_reference_shares_our_import(type_, op, dialect):
    path = saved(
        f"func.func @main(%x: {type_}) -> {type_} {{\n%y = {op.format(type_)}\nreturn %y : {type_}\n}}"
    )
    text = verify(path).succeeded()
    assert (
        "Verified" not in text and f"no outside oracle for {dialect}. The reference shares our import" in text
    )
    report = verify(path, "--json").json()
    assert report["passed"] and not report["verified"]


def test_models_in_memory_have_their_frameworks_and_are_left_as_they_were():
    module, graph = Counter(), Graph()
    program = exported()
    sources = {"module": module, "program": program, "graph": graph.model(graph.Tanh(graph.input(floats(3))))}
    examples = {"module": {"shift": torch.ones(4), "image": torch.ones(4, dtype=torch.uint8)}}
    result = pipeline.verify(sources, examples, device="reference")
    assert result.verified, result
    compared = {step.entry_point: step.name for step in result.steps if step.stage == "import"}
    assert compared == {"module": "PyTorch", "program": "PyTorch", "graph": "ONNX Runtime"}
    assert module.count == 0 and program.state_dict["count"] == 0


def test_state_outside_buffers_is_compared_and_put_back():
    total = torch.zeros(3)

    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.memory = {"h": torch.zeros(3)}

        def forward(self, x):
            self.memory["h"] = torch.tanh(self.memory["h"] + x)
            return self.memory["h"] * total.add_(x)

    module = Recurrent()
    result = pipeline.verify(module, (torch.ones(3),), device="reference")
    assert result.verified and any("as call 2" in call for call in result.steps[0].calls), result
    assert not module.memory["h"].any() and not total.any()


def test_a_module_runs_eagerly():
    class TwoFaced(torch.nn.Module):
        def forward(self, x):
            return x + (1 if torch.compiler.is_exporting() else 2)

    result = pipeline.verify(TwoFaced(), (torch.ones(3),), device="reference")
    assert "the import departs from PyTorch" in str(result)
