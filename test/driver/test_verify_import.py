"""`verify` starts at the framework, so it finds a wrong import."""

import json
import sys

import numpy as np
import onnx
import pytest
import torch

from onnx_import.graphs import Graph, codes, floats, scales
from pipeline._frontends.onnx import walk
from pipeline._frontends.pytorch import exporting
from support.command import command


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
    assert [(each["stage"], each["name"], each["skipped"]) for each in steps[:2]] == [
        ("import", "ONNX Runtime", "")
    ] * 2


def test_a_wrong_lowering_fails(sigmoid, monkeypatch):
    monkeypatch.setattr(walk, "LOWERINGS", {"Sigmoid": lambda node: node[0]})
    outcome = verify(*sigmoid, "--json")
    assert outcome.status == 1 and "the import departs from ONNX Runtime" in outcome.stderr
    assert json.loads(outcome.stdout)["passed"] is False


def test_it_says_when_onnx_runtime_is_absent(sigmoid, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "not compared with ONNX Runtime: it is not installed" in verify(*sigmoid).succeeded()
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
    verify("m.onnx").succeeded()
