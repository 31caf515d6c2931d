"""An int8 model that drifts passes if only near-ties moved it, and else fails at its first wrong layer."""

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import CalibrationDataReader, quantize_dynamic, quantize_static
from tokenizers import Tokenizer

import pipeline
from onnx_import.graphs import Graph
from pipeline_ir import casts
from pipeline_ir.build import apply, elementwise, scalar
from pipeline_ir.editing import before
from pipeline_ir.traversal import nested_ops
from support.command import command
from support.marks import repeats
from zoo import quantizers

WIDTH, STEP = 64, np.float32(1 / 64)


def chaotic(layers=4):
    """Each layer amplifies a change in its input, so one code that rounds the other way changes them all."""
    graph, random = Graph(), np.random.default_rng(0)
    x = graph.input(np.zeros((1024, WIDTH), np.float32), "x")
    for number in range(layers):
        weights = graph.DequantizeLinear(
            random.integers(-127, 128, (WIDTH, WIDTH), np.int8), np.float32(0.02)
        )
        y = graph.Sin(graph.MatMul(x, weights, name=f"linear{number}"), name=f"sine{number}")
        x = graph.DequantizeLinear(graph.QuantizeLinear(y, STEP, np.int8(0), name=f"codes{number}"), STEP)
    return graph.model(x)


def scaling(layer, factor, op_name="math.sin"):
    """A hook that spoils the ops of this name, in the layers whose location has this text."""

    def spoil(module):
        for op in nested_ops(module.operation):
            if op.name == op_name and layer in str(op.location):
                with before(op):
                    op.operands[0] = apply("arith.mulf", op.operands[0], scalar(factor, op.result.type))

    return spoil


def test_near_ties_alone_do_not_fail_the_import():
    result = pipeline.verify(chaotic(), device="reference", hooks={"imported": scaling("sine", 1 + 2e-6)})
    (step, *_) = result.steps
    assert result.verified and step.difference.relative_error > 2e-2 and "each layer agrees" in step.outcome


@pytest.mark.models
def test_near_ties_alone_do_not_fail_a_later_step(driver):
    result = pipeline.verify(chaotic(), hooks={"dispatches": scaling("", 1 + 1e-6)})
    assert result.verified, result
    assert result.steps[-1].difference.relative_error > 2e-2 and "near-ties" in result.steps[-1].outcome


@pytest.mark.parametrize("factor", [1.1, 1.002])
def test_the_first_wrong_layer_is_named(factor):
    result = pipeline.verify(chaotic(), device="reference", hooks={"imported": scaling("sine2", factor)})
    assert result.departure.source == "sine2 (Sin)" and "first in the layer sine2" in str(result)


def test_a_fault_under_the_bound_of_the_whole_model_is_found():
    result = pipeline.verify(chaotic(1), device="reference", hooks={"imported": scaling("sine0", 1.0005)})
    assert result.departure.source == "sine0 (Sin)"


def test_a_quantize_that_is_one_code_off_is_no_near_tie(monkeypatch):
    def off_by_half(x, parameters, **options):
        step = float(STEP) / 2
        return quantize(
            elementwise([x], np.float32, lambda y: apply("arith.subf", y, scalar(step, y.type))),
            parameters,
            **options,
        )

    quantize = casts.quantize
    monkeypatch.setattr(casts, "quantize", off_by_half)
    departure = pipeline.verify(chaotic(1), device="reference").departure
    assert (departure.source, departure.difference.largest) == ("codes0 (QuantizeLinear)", 1)


def test_a_fault_in_a_later_step_is_no_near_tie(driver):
    assert pipeline.verify(chaotic(), hooks={"dispatches": scaling("", 1.02)}).departure.stage == "phase"


@pytest.mark.models
def test_it_says_when_near_ties_could_hide_a_fault(driver):
    result = pipeline.verify(chaotic(24), hooks={"dispatches": scaling("", 1 + 2e-6)})
    assert result.passed and not result.verified and "could hide a fault" in str(result)


def test_it_says_when_the_layers_cannot_be_compared():
    branch, graph = chaotic(1).graph, Graph()
    graph.proto.input.append(branch.input.pop())
    model = graph.model(graph.If(np.array(True), then_branch=branch, else_branch=branch, name="choice"))
    result = pipeline.verify(model, device="reference", hooks={"imported": scaling("sine", 1.0005)})
    assert (
        result.passed and not result.verified and "its layers were not compared: choice (If)" in str(result)
    )


@pytest.mark.parametrize("scheme", repeats(["pt2e", "8da4w"], quick=["pt2e"]))
def test_a_pytorch_layer_is_named(scheme):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(32, 32), torch.nn.ReLU(inplace=True), torch.nn.Linear(32, 32), torch.nn.Tanh()]
    model, x = torch.nn.Sequential(*layers, torch.nn.Linear(32, 8)).eval(), torch.randn(16, 32)
    model = quantizers.pt2e(model, (x,)) if scheme == "pt2e" else quantizers.torchao(model, scheme)
    result = pipeline.verify(
        model, (x,), device="reference", hooks={"imported": scaling("", 1.05, "math.tanh")}
    )
    assert result.departure.source.endswith("aten.tanh"), result


class Sentences(CalibrationDataReader):
    def __init__(self, repository):
        tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
        tokenizer.enable_truncation(32)
        tokenizer.no_padding()
        texts = ["The cat sat on the mat.", "A compiler turns programs into programs.", "Rain is expected."]
        self.feeds = [
            {"input_ids": np.array([x.ids]), "attention_mask": np.array([x.attention_mask])}
            | {"token_type_ids": np.array([x.type_ids])}
            for x in tokenizer.encode_batch([text * 8 for text in texts])
        ]
        self._remaining = iter(self.feeds)

    def get_next(self):
        return next(self._remaining, None)


@pytest.mark.models
@pytest.mark.parametrize("is_static", [True, False])
def test_minilm_from_onnx_runtimes_quantizer(is_static, driver):
    repository = "Xenova/all-MiniLM-L6-v2"
    model, sentences = onnx.load(hf_hub_download(repository, "onnx/model.onnx")), Sentences(repository)
    quantize_static(model, "int8.onnx", sentences) if is_static else quantize_dynamic(model, "int8.onnx")
    np.savez("in.npz", **sentences.feeds[0])
    report = command(
        "verify", "int8.onnx", "--shape", "input_ids=1x32", "--inputs", "in.npz", "--json"
    ).json()
    first, *_, last = report["steps"]
    assert (first["stage"], first["skipped"], first["doubt"], last["stage"]) == ("import", "", "", "model")
    hooks = {"imported": scaling("layer.3/intermediate", 1.02, "math.erf")}
    result = pipeline.verify("int8.onnx", shapes={"input_ids": (1, 32)}, device="reference", hooks=hooks)
    assert result.departure.source == "/encoder/layer.3/intermediate/intermediate_act_fn/Erf (Erf)"
