"""PyTorch programs that change their inputs in place."""

import numpy as np
import pytest
import torch
from torch_mlir import fx

import pipeline
from frontends.harness import Function, assert_close, floats, imported, integers
from support.command import command
from support.marks import repeats
from support.ranges import poison


def adds(x, cache):
    return cache.add_(x) * 2


def returns_the_input(x, cache):
    before = cache.clone()
    return cache.mul_(x), before


def returns_nothing(x, cache):
    cache[:, 1] = x.sum(1)


def swaps(x, cache):
    before = x.clone()
    x.copy_(cache)
    cache.copy_(before)
    return x - cache


def fills(x, cache):
    cache.zero_()
    x.t()[0].add_(1)
    return x.sum()


def writes_by_out(x, cache):
    torch.sub(x, cache, out=cache)
    return x + 1


def on_each(module, driver):
    return pipeline.load(module, "reference"), pipeline.load(pipeline.compile(module, target=driver.target))


def check_call(loaded, model, *inputs):
    ours, theirs = ([tensor.clone() for tensor in inputs] for _ in range(2))
    expected = model(*theirs)
    assert_close([loaded(*ours), ours], [() if expected is None else expected, theirs])


@pytest.mark.parametrize(
    "function",
    repeats(
        [adds, returns_the_input, returns_nothing, swaps, fills, writes_by_out],
        quick=[swaps],
    ),
)
def test_inputs_change_as_in_pytorch_at_any_size(function, driver):
    model, shape = Function(function), [(2, 9), 3]
    fixed = imported(model, floats(5, 3), floats(5, 3))
    ranged = imported(model, floats(5, 3), floats(5, 3), shapes={"arr_0": shape, "arr_1": shape})
    for module, sizes in ((fixed, [5]), (ranged, [9, 2, 5])):
        reference, device = on_each(module, driver)
        for rows in sizes:
            for loaded in (reference, poison(device)):
                check_call(loaded, model, floats(rows, 3), floats(rows, 3, seed=1))


@pytest.mark.parametrize(
    "dtype",
    repeats([torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16], quick=[torch.uint8]),
)
def test_an_input_of_any_type_changes_beside_state(dtype, driver):
    def function(at, rows, cache, calls):
        cache.index_copy_(0, at, rows)
        return calls.add_(1) + 0

    inputs = torch.tensor([2, 0]), integers(200, 2, 3).to(dtype), torch.zeros(5, 3, dtype=dtype)
    for loaded in on_each(imported(Function(function, torch.zeros(())), *inputs), driver):
        model = Function(function, torch.zeros(()))
        check_call(loaded, model, *inputs)
        check_call(loaded, model, *inputs)


def test_a_saved_program_changes_arrays_in_each_runtime(runtime, driver, tmp_path):
    rows = {0: torch.export.Dim("rows", max=8)}
    program = torch.export.export(Function(adds), (floats(4, 3), floats(4, 3)), dynamic_shapes=[(rows, rows)])
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = runtime.load(pipeline.compile(tmp_path / "model.pt2", target=driver.target))
    for size in (8, 3):
        x, cache = floats(size, 3).numpy(), np.ones((size, 3), np.float32)
        assert np.array_equal([loaded(x, cache), cache], [(1 + x) * 2, 1 + x])
    assert "(changed input)" in command("run", tmp_path / "model.pt2", "--device", "reference").succeeded()


def test_torch_tensors_change_through_views_and_autograd_sees_it():
    loaded = pipeline.load(imported(Function(adds), floats(3), floats(3)), "reference")
    whole, weight = torch.ones(3, 2), torch.ones(3, 2, requires_grad=True)
    loss = (whole * weight).sum()
    loaded(whole[:, 0], whole[:, 1])
    assert whole.tolist() == [[1, 2]] * 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    for x, cache, reason in [
        (whole[:, 0], whole.view(-1)[:3], "shares memory"),
        (whole.numpy()[:, 0], whole[:, 0], "shares memory"),
        (floats(3), torch.zeros(1).expand(3), "its elements share memory"),
        (floats(3), weight[:, 0], "requires a gradient"),
    ]:
        with pytest.raises(pipeline.InputError, match=reason):
            loaded(x, cache)


def test_an_int32_cannot_stand_for_an_int64_that_changes(runtime, driver):
    x = torch.arange(3)
    loaded = runtime.load(pipeline.compile(Function(adds), (x, x), driver.target))
    with pytest.raises(pipeline.InputError, match=r"it is int32\. Pass it as int64"):
        loaded(x.numpy(), x.int().numpy())


@pytest.mark.parametrize("function", repeats([adds, swaps], quick=[swaps]))
def test_mlir_from_torch_mlir_changes_its_mutable_arguments(function, driver):
    rows, model = {0: torch.export.Dim("rows")}, Function(function)
    program = torch.export.export(model, (floats(5, 3), floats(5, 3)), dynamic_shapes=[(rows, rows)])
    source = fx.export_and_import(program, experimental_support_mutation=True)
    for size in (5, (2, 9)):
        for loaded in on_each(imported(source, shapes={"arr_0": [size, 3], "arr_1": [size, 3]}), driver):
            check_call(loaded, model, floats(5, 3), floats(5, 3, seed=1))


@pytest.mark.parametrize("mark", ["0", "2", "-1", '"x"'])
def test_a_change_must_name_an_input_of_its_type(mark, tmp_path):
    text = """
    func.func @main(%x: tensor<2xi32>, %y: tensor<2xf32>) -> (tensor<2xf32> {pipeline.changes = MARK}) {
      %0 = arith.addf %y, %y : tensor<2xf32>
      return %0 : tensor<2xf32>
    }"""
    (tmp_path / "model.mlir").write_text(text.replace("MARK", mark))
    with pytest.raises(
        pipeline.CompileError, match=r"model.mlir:2:5: pipeline.changes = .*(position|integer)"
    ):
        pipeline.lower(tmp_path / "model.mlir", "imported")
