"""`verify` finds a fault that shows only at some sizes, in a later call, or in a changed input."""

import numpy as np
import onnx
import pytest
import torch

import pipeline
from frontends.harness import Function
from onnx_import.graphs import Graph, floats
from onnx_import.test_decoders import concatenated, decoder, grouped
from pipeline._frontends.onnx import caches
from pipeline._frontends.pytorch import exporting
from pipeline._runtime import base_model
from pipeline._runtime.model import Model
from support.command import command
from support.marks import repeats
from support.programs import SUBTRACT, TOTAL, saved


def calls_of(result, stage):
    return sorted(call for step in result.steps if step.stage == stage for call in step.calls)


def pooled():
    graph = Graph()
    return graph.model(graph.ReduceSum(graph.input(floats(1, 1), "x", ["b", "n"]), [1]))


def spoil_calls(monkeypatch, is_spoiled):
    """The device's results are one too large, in the calls of the whole model that this chooses."""
    run = Model._run

    def spoiled(model, entry, arguments, on_device):
        is_whole = entry.inputs and not entry.inputs[0].name.startswith("arr_")
        results = run(model, entry, arguments, on_device)
        return [result + 1 for result in results] if is_whole and is_spoiled(model, arguments) else results

    monkeypatch.setattr(Model, "_run", spoiled)


def test_each_step_sees_the_least_a_middle_and_the_largest_size(driver):
    result = pipeline.verify(pooled(), dims={"b": (1, 9), "n": (1, 9)}, inputs=[floats(2, 3)])
    sizes = ["main(x [1, 1])", "main(x [2, 3])", "main(x [5, 6])", "main(x [9, 9])"]
    assert result.verified and calls_of(result, "import") == calls_of(result, "model") == sizes
    assert sorted(set(calls_of(result, "dispatch"))) == sizes


@pytest.mark.parametrize("size", [2, 5, 8])
def test_a_fault_at_one_size_is_found(size, driver, monkeypatch):
    spoil_calls(monkeypatch, lambda model, arguments: arguments[0].shape == (size,))
    outcome = command("verify", saved(SUBTRACT), "--shape", "a=2..8", "--shape", "b=2..8")
    assert outcome.status == 1 and f"In main(a [{size}], b [{size}])" in outcome.stderr


def test_sizes_meet_the_models_conditions():
    graph = Graph()
    model = graph.model(graph.Reshape(graph.input(floats(1, 4), "x", ["b", "n"]), [0, -1, 4]))
    result = pipeline.verify(model, dims={"b": (1, 3), "n": (1, 18)}, device="reference")
    assert calls_of(result, "import") == ["main(x [1, 4])", "main(x [2, 8])", "main(x [3, 16])"]


def test_a_size_that_takes_no_made_up_inputs_is_reported():
    graph = Graph()
    x = graph.input(floats(1), "x", ["n"])
    model = graph.model(graph.Gather(x, graph.Add(graph.input(np.int64([0]), "at"), np.int64([2]))))
    result = pipeline.verify(model, dims={"n": (1, 9)}, device="reference")
    assert result.passed and not result.verified and "main(x [1], at [1]) was not checked" in str(result)


def test_the_device_gets_a_second_call(driver, monkeypatch):
    spoil_calls(monkeypatch, lambda model, arguments: model._read_state()["total"][0] != 10 + arguments[0][0])
    departure = pipeline.verify(saved(TOTAL), inputs=[np.float32([1, 2])]).departure
    assert (departure.stage, departure.calls[0]) == ("model", "add(x [2]), as call 2")


def with_import_of(monkeypatch, function, *buffers):
    """Imports this function in place of whatever `model.pt2` holds."""
    program = torch.export.export(Function(function, *buffers), (torch.ones(3),))
    monkeypatch.setattr(exporting, "load_program", lambda path: program)


def test_the_framework_gets_a_second_call(monkeypatch):
    accumulate = Function(lambda x, total: total.add_(x) * 2, torch.zeros(3))
    torch.export.save(torch.export.export(accumulate, (torch.ones(3),)), "model.pt2")
    assert pipeline.verify("model.pt2", device="reference").verified
    with_import_of(monkeypatch, lambda x, total: total.copy_(x) * 2, torch.zeros(3))
    departure = pipeline.verify("model.pt2", device="reference").departure
    assert departure.stage == "import" and departure.calls[0].endswith("as call 2")


def test_changed_inputs_are_compared(driver, monkeypatch):
    torch.export.save(torch.export.export(Function(lambda x: x.add_(1) * 2), (torch.ones(3),)), "model.pt2")
    given = np.float32([1, 2, 3])
    assert pipeline.verify("model.pt2", inputs=given).verified and given.tolist() == [1, 2, 3]
    with monkeypatch.context() as patch:
        patch.setattr(base_model, "overwrite", lambda destination, value: None)
        assert pipeline.verify("model.pt2").departure.stage == "model"
    with_import_of(monkeypatch, lambda x: (x + 1) * 2)
    assert pipeline.verify("model.pt2").departure.stage == "import"


@pytest.mark.parametrize("attention", repeats([concatenated, grouped], quick=[concatenated]))
def test_a_decoder_is_compared_until_its_context_is_full(attention):
    onnx.save(decoder(attention), "decoder.onnx")
    flags = ["--context", 24, "--dim", "sequence_length=1..5", "--device", "reference", "--json"]
    report = command("verify", "decoder.onnx", *flags).json()
    assert report["verified"]
    assert {
        "main(input_ids [1, 1], attention_mask [1, 2]), as call 2",
        "main(input_ids [1, 4], attention_mask [1, 24]), as call 5",
    } < set(report["steps"][0]["calls"])


@pytest.mark.models
def test_a_decoder_is_checked_on_the_device(driver):
    assert pipeline.verify(decoder(concatenated), context=24, dims={"sequence_length": (1, 5)}).verified


def test_a_decoder_that_forgets_its_past_fails(monkeypatch):
    monkeypatch.setattr(caches.Cache, "next_state", lambda cache, present, state, inputs: state)
    assert pipeline.verify(decoder(concatenated), context=8, device="reference").departure.stage == "import"
