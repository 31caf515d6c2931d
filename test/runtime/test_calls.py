"""Calling a loaded model."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipeline
from pipeline._artifact.dtypes import ITEM_SIZES, numpy_dtype
from pipeline.runtime import Device, DeviceTensor, load
from pipeline_errors import InputError, UsageError
from support.cases import CASES
from support.handmade import BIAS, FIRST_TOTAL, accumulator, biased, checked, passing, program, reusing

X = np.arange(4, dtype=np.int32)


def test_a_chain_that_reuses_memory_gives_the_same_results_on_every_run(runtime, each_driver, staged):
    model = runtime.load(program(reusing()), Device(_staged=staged))
    for seed in range(5):
        a, b = np.random.default_rng(seed).integers(-1000, 1000, (2, 64), np.int32)
        y, z = model(a, b)
        assert_array_equal(y, 2 * a + 3 * b)
        assert_array_equal(z, 3 * a + 4 * b)


def test_the_validation_layer_notices_a_missing_barrier(driver, validation, monkeypatch):
    monkeypatch.setattr("pipeline._artifact.hazards._Bytes.overlaps", lambda self, span: False)
    load(program(reusing()))
    assert "SYNC-HAZARD" in validation.take()


def test_results_are_the_callers_own(device):
    with load(program(biased()), device) as model:
        first = model(X)
        model(X + 1)
    assert first.flags.writeable
    assert_array_equal(first, X + BIAS[:4])


def test_inputs_go_by_position_or_by_name(device):
    model = load(program(reusing(4)), device)
    for y, _ in (model(X, X + 1), model(X, b=X + 1), model(b=X + 1, a=X), model(X.tolist(), (1, 2, 3, 4))):
        assert_array_equal(y, 5 * X + 3)


@pytest.mark.parametrize(
    "x", [np.arange(8, dtype=np.int32)[::2], X[::-1], X.astype(">i4"), np.broadcast_to(np.int32(7), 4)]
)
def test_strides_and_byte_order_do_not_matter(driver, x):
    assert_array_equal(load(program(biased()))(x), x + BIAS[:4])


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ((X, X[:3]), {}, r"'b' has the wrong shape: expected int32\[4\], got int32\[3\]"),
        ((X, X[:1]), {}, "'b' has the wrong shape"),
        ((X.astype(np.float32), X), {}, r"'a' has the wrong type: expected int32\[4\], got float32\[4\]"),
        ((X, [0.5] * 4), {}, "'b' has the wrong type"),
        ((X, [2**40] * 4), {}, "'b' has the wrong type"),
        ((X, [[1], [1, 2]]), {}, "a list is not a tensor"),
        ((X, None), {}, "'b' has the wrong shape"),
        ((X,), {}, r"'b' is missing from the call of main\(a: int32\[4\], b: int32\[4\]\)"),
        ((X, X, X), {}, "too many inputs: got 3"),
        ((X, X), {"a": X}, "'a' is given twice"),
        ((X,), {"c": X}, "'c' does not exist"),
    ],
)
def test_inputs_that_do_not_fit_are_named(driver, inputs, named, message):
    with pytest.raises(InputError, match=message):
        load(program(reusing(4)))(*inputs, **named)


def test_every_type_crosses_the_boundary(device):
    for name in ITEM_SIZES:
        x = np.array([[1, 0, 1]] * 3).astype(numpy_dtype(name))
        model = load(program(passing(x.shape, x.dtype)), device)
        for y in (model(x), model.on_device(device.upload(x)).numpy()):
            assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors(device, shape):
    x = np.full(shape, 5, np.float32)
    model = load(program(passing(shape, np.float32)), device)
    assert_array_equal(model(x), x, strict=True)
    assert_array_equal(model.on_device(device.upload(x)).numpy(), x, strict=True)


def test_torch_tensors_give_torch_tensors(driver):
    import torch

    device = Device()
    types = {torch.float32: np.float32, torch.bfloat16: ml_dtypes.bfloat16}
    for torch_type, numpy_type in {**types, torch.float8_e4m3fn: ml_dtypes.float8_e4m3fn}.items():
        x = torch.arange(6.0, requires_grad=True).reshape(3, 2).to(torch_type).T
        y = load(program(passing((2, 3), numpy_type)), device)(x)
        assert y.dtype == torch_type
        assert torch.equal(y.float(), x.float())
    with pytest.raises(InputError, match=r"torch\.complex64"):
        load(program(biased()), device)(torch.zeros(4, dtype=torch.complex64))


def test_a_call_imports_neither_a_compiler_nor_a_framework(driver, tmp_path):
    program(biased()).save(tmp_path / "model.vkm")
    script = """
import sys, pipeline
assert pipeline.load(sys.argv[1])([0, 1, 2, 3]).tolist() == [0, 101, 202, 303]
print(*{"torch", "torch_mlir", "ml_dtypes", "onnx", "rich", "typer"} & set(sys.modules), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.vkm"]) == b""


def test_shapes_choose_the_entry_point(device):
    model = load(program(biased("short", 4), biased("long", 64)), device)
    assert model.entry_points == ("short", "long")
    for length in (4, 64, 4):
        assert_array_equal(model(np.ones(length, np.int32)), BIAS[:length] + 1)
    with pytest.raises(InputError, match=r"takes \(int32\[5\]\).*\n  short\(x: int32\[4\]\)\n  long\("):
        model(np.ones(5, np.int32))


def test_a_name_chooses_among_entry_points_with_the_same_inputs(runtime, driver):
    model = runtime.load(program(biased("biased"), replace(passing((4,), np.int32), name="same")))
    assert_array_equal(model["biased"](X), X + BIAS[:4])
    assert_array_equal(model["same"](X), X)
    with pytest.raises(InputError, match="fit biased and same: choose one"):
        model(X)
    with pytest.raises(InputError, match=r"no entry point named 'other'.*\n  biased"):
        model["other"](X)


def test_state_is_shared_by_entry_points_and_can_be_reset(device):
    model, other = load(accumulator(), device), load(accumulator(), device)
    model["step"](X)
    model["step"](X)
    assert_array_equal(model["peek"](), FIRST_TOTAL + 2 * X)
    assert_array_equal(model.state()["total"], FIRST_TOTAL + 2 * X)
    assert_array_equal(other["peek"](), FIRST_TOTAL)
    model.reset()
    assert_array_equal(model["step"](X), FIRST_TOTAL + X)


def test_a_failed_check_is_an_error_of_that_call_only(device):
    model = load(program(checked()), device)
    for call in (model, model.on_device):
        with pytest.raises(InputError, match="x is not zero"):
            call([3])
        assert_array_equal(call([0]), [0])


def test_tensors_stay_on_the_device_between_calls_and_models(device):
    first = load(program(biased()), device)
    second = load(program(reusing(4)), first.device)
    once = first.on_device(X)
    twice = first["main"].on_device(once)
    assert isinstance(twice, DeviceTensor)
    assert (twice.shape, twice.dtype) == ((4,), np.int32)
    first.close()
    assert_array_equal(second(twice, X)[0], 2 * (X + 2 * BIAS[:4]) + 3 * X)
    assert_array_equal(once, X + BIAS[:4])


def test_a_live_tensor_is_never_overwritten_by_a_later_result(device):
    model = load(program(biased()), device)
    kept = [model.on_device(model.on_device(X + step)) for step in range(40)]
    for step, tensor in enumerate(kept):
        assert_array_equal(tensor.numpy(), X + step + 2 * BIAS[:4])


def test_a_tensor_of_another_device_is_refused(driver):
    with pytest.raises(InputError, match="'x' is on another Device"):
        load(program(biased()))(Device().upload(X))


def test_threads_share_models_and_a_device(device):
    models = [load(program(biased()), device) for _ in range(2)]

    def work(thread):
        for step in range(60):
            model, x = models[step % 2], X + 1000 * thread + step
            assert_array_equal(model(x) if step % 3 else model.on_device(x).numpy(), x + BIAS[:4])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_a_closed_model_says_so(driver):
    model = load(program(biased()))
    model.close()
    model.close()
    for use in (lambda: model(X), lambda: model.on_device(X), model.reset, model.state, lambda: model.device):
        with pytest.raises(UsageError, match="closed"):
            use()


def test_a_cache_is_a_folder_or_a_truth_value(driver):
    with pytest.raises(UsageError, match="cache is true, false or a folder"):
        load(program(biased()), cache=3)


def test_a_model_is_not_copied(driver):
    with pytest.raises(UsageError, match="cannot be copied"):
        copy.copy(load(program(biased())))


def test_a_model_still_works_while_python_exits(each_driver, tmp_path):
    program(biased()).save(tmp_path / "model.vkm")
    script = """
import atexit, sys
atexit.register(lambda: print(model([0, 1, 2, 3]).tolist()))
import pipeline
model = pipeline.load(sys.argv[1])
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.vkm"])
    assert output == b"[0, 101, 202, 303]\n"


def test_compiled_programs_run_as_on_a_discrete_gpu(driver):
    device = Device(_staged=True)
    for case in (CASES[name] for name in ("linear_w8a8", "copies_and_aliasing", "cat_slice_and_quantize")):
        case.check(load(pipeline.compile(case.path), device)(*case.arrays("inputs")))
