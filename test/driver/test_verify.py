"""`verify` names a planted fault, and no innocent step."""

import inspect
import math

import ml_dtypes
import numpy as np
import pytest
from torch_mlir import ir

import dialect_passes
import pipeline
from dialect_passes import DEFAULT_PASSES, Pattern, PatternPass
from pipeline._artifact import Artifact
from pipeline._driver import assemble as assembly
from pipeline._tools.verify.bounds import EXACT, Bounds, compare, dispatch_bounds, model_bounds
from support.cases import CASES
from support.command import command
from support.programs import DEMO, SUBTRACT, TOTAL, saved

OP_FADD, OP_FMUL = 129, 133

DROP_QUANTIZATION = PatternPass(
    "drop-quantization",
    [
        Pattern(
            "pair",
            roots=("quant.dcast",),
            match=lambda op: op.operands[0].owner if op.operands[0].owner.name == "quant.qcast" else None,
            rewrite=lambda op, quantize: [quantize.operands[0]],
        )
    ],
)


def with_sums_for_products(artifact):
    shaders = []
    for shader in artifact.shaders:
        words, at = np.frombuffer(shader, np.uint32).copy(), 5
        while at < len(words):
            if words[at] & 0xFFFF == OP_FMUL:
                words[at] -= OP_FMUL - OP_FADD
            at += int(words[at] >> 16)
        shaders.append(words.tobytes())
    return Artifact(artifact.manifest, shaders, artifact.data)


def test_a_sound_model_passes(driver):
    text = command("verify", DEMO).succeeded()
    assert all(
        step in text for step in ("pass fold-qdq", "dispatch_0", "dispatch_1", "the whole model", "Verified")
    )


def test_the_function_returns_what_the_command_prints(driver):
    result = pipeline.verify(DEMO, inputs={"x": np.ones((2, 16), np.float32)})
    assert isinstance(result, pipeline.Verification) and result and result.verified and not result.departure
    assert all(
        isinstance(step, pipeline.Finding) and step.calls == ("main(x [2, 16])",) for step in result.steps
    )
    assert command("verify", DEMO).succeeded().endswith(f"{result}\n")
    assert "No framework was compared" in str(result)


def test_the_function_takes_all_that_compile_does():
    of_compile, of_verify = (inspect.signature(x).parameters for x in (pipeline.compile, pipeline.verify))
    assert of_compile.items() <= of_verify.items() and list(of_compile)[:3] == list(of_verify)[:3]


def test_a_departure_is_a_false_result():
    result = pipeline.verify(DEMO, device="reference", hooks={"optimized": DROP_QUANTIZATION.run})
    assert not result and not result.verified
    assert (result.departure.stage, result.departure.name) == ("pass", "the hook on optimized")


def test_every_entry_point_and_its_state_is_checked(driver):
    steps = command("verify", saved(TOTAL), "--json").json()["steps"]
    assert [step["entry_point"] for step in steps if step["stage"] == "model"] == ["add", "read"]


def test_a_wrong_pass_is_named(monkeypatch, no_driver):
    monkeypatch.setattr(dialect_passes, "DEFAULT_PASSES", (*DEFAULT_PASSES, DROP_QUANTIZATION))
    outcome = command("verify", DEMO, "--device", "reference")
    assert outcome.status == 1
    assert "pass drop-quantization departs" in outcome.stderr and "8 of 8 elements" in outcome.stderr
    assert "fold-qdq" in outcome.stdout and "fold-qdq" not in outcome.stderr


def test_a_wrong_kernel_is_named(monkeypatch, driver):
    isolate = assembly.isolate_dispatch

    def planted(module, name, *rest):
        artifact = isolate(module, name, *rest)
        return with_sums_for_products(artifact) if name == "dispatch_1" else artifact

    monkeypatch.setattr(assembly, "isolate_dispatch", planted)
    outcome = command("verify", DEMO)
    assert outcome.status == 1
    assert (
        "demo.mlir:" in outcome.stderr and "dispatch_1 (" in outcome.stderr and "by at most" in outcome.stderr
    )
    assert "dispatch_0" in outcome.stdout and "dispatch_2" not in outcome.stdout


def test_a_fault_between_the_kernels_is_found(monkeypatch, driver):
    isolate, assemble = assembly.isolate_dispatch, assembly.assemble

    def isolate_soundly(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(assembly, "assemble", assemble)
            return isolate(*arguments)

    def without_weights(module, options):
        artifact = assemble(module, options)
        return Artifact(artifact.manifest, artifact.shaders, {})

    monkeypatch.setattr(assembly, "assemble", without_weights)
    monkeypatch.setattr(assembly, "isolate_dispatch", isolate_soundly)
    assert "the whole model departs" in command("verify", DEMO).stderr


@pytest.mark.parametrize(
    ("case", "exact"),
    [("near_ties", True), ("cat_per_axis", True), ("linear_w8", False), ("linear_w8a8", False)],
)
def test_only_sums_and_functions_may_differ(case, exact):
    module = ir.Module.parse(CASES[case].path.read_text(), ir.Context())
    dialect_passes.lower_quant(module)
    assert (dispatch_bounds(module.operation, "f32") == EXACT) == exact


@pytest.mark.parametrize(("element", "within"), [("f32", True), ("f64", False)])
def test_f64_is_held_to_its_own_precision(element, within):
    module = ir.Module.parse(SUBTRACT.replace("f32", element), ir.Context())
    result = compare([np.float64([1 + 1e-7])], [np.float64([1])], model_bounds(module, "f32"))
    assert result.within_bounds == within


@pytest.mark.parametrize(
    ("result", "expected", "bounds", "within", "largest"),
    [
        (np.int8([5, 7]), np.int8([5, 6]), Bounds(0, 1), True, 1),
        (np.int8([5, 8]), np.int8([5, 6]), Bounds(1, 1), False, 2),
        (np.int8([5, 7]), np.int8([5, 6]), EXACT, False, 1),
        (np.uint8([128]), np.uint8([127]), Bounds(0, 1), True, 1),
        (np.int8([-128]), np.int8([127]), Bounds(0, 1, unsigned=True), True, 1),
        (np.int8([-128]), np.int8([127]), Bounds(0, 1), False, 255),
        (np.int8([-8]).astype(ml_dtypes.int4), np.int8([7]).astype(ml_dtypes.int4), Bounds(0, 1), False, 15),
        (np.int64([2**60 + 1]), np.int64([2**60]), EXACT, False, 1),
        (np.float32([np.nan, -np.inf]), np.float32([np.nan, -np.inf]), EXACT, True, 0),
        (np.float32([np.nan, 1]), np.float32([0, 1]), Bounds(1, 1), False, math.inf),
        (np.float32([2, -np.inf]), np.float32([1, -np.inf]), Bounds(1e-4, 1), False, 1),
        (np.float64([1e300, 2e300]), np.float64([1e300, 3e300]), Bounds(1e-4, 1), False, 1e300),
        (np.float32([2, -3e38]), np.float32([1, -3e38]), Bounds(1e-4, 1), False, 1),
        (np.array([True, True]), np.array([False, True]), Bounds(1e-4, 1), False, 1),
        (np.float32([1, 2]), np.float32([[1, 2]]), Bounds(1, 1), False, math.inf),
    ],
)
def test_comparison(result, expected, bounds, within, largest):
    difference = compare([expected, result], [expected, expected], bounds)
    assert (difference.within_bounds, difference.largest) == (within, largest)
