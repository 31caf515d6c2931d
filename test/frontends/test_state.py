"""Buffers that a model changes."""

import copy

import pytest
import torch

import pipeline
from frontends.harness import Function, assert_close, floats, imported, op_counts
from pipeline._frontends.functions import return_of
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import body_of, producer


def by_index_copy(new, at, cache):
    cache.index_copy_(2, at, new.expand(2, 3, 2, 4))
    return cache.sum((0, 1))


def by_assignment_to_a_layer(new, at, cache):
    cache[1][:, at] = new
    return cache[1].sum(0)


def by_narrow(new, at, cache):
    start = at[0].item()
    torch._check(start >= 0)
    torch._check(start <= 6)
    cache.narrow(2, start, 2).copy_(new)
    return cache.sum((0, 1))


def by_fixed_slice(new, at, cache):
    cache[0, :, 3:5] += new
    return cache.sum((0, 1))


@pytest.mark.parametrize("update", [by_index_copy, by_assignment_to_a_layer, by_narrow, by_fixed_slice])
def test_a_cache_is_updated_in_place(update, driver):
    model = Function(update, floats(2, 3, 8, 4))
    steps = [(floats(3, 2, 4, seed=step), torch.arange(2) + 2 * step) for step in range(3)]
    module = imported(model, *steps[0])
    (function,) = entry_points(module)
    written = producer(return_of(function).operands[-1], "tensor.scatter", "tensor.insert_slice")
    assert written.operands[1] == body_of(function).arguments[-1]
    assert op_counts(module)["tensor.scatter"] + op_counts(module)["tensor.insert_slice"] == 1

    for loaded in (
        pipeline.load(module, "reference"),
        pipeline.load(pipeline.compile(module, target=driver.target)),
    ):
        for _ in range(2):
            eager = copy.deepcopy(model)
            for step in steps:
                assert_close(loaded(*step), eager(*step))
            loaded.reset()


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.nn.Buffer(torch.tensor([10.0, 20.0]))

    def forward(self, x):
        before = self.total.clone()
        self.total += x
        return before


def test_entry_points_share_a_buffer_that_one_of_them_only_reads(driver):
    counter, x = Counter(), torch.ones(2)
    models = {"add": counter, "read": Function(lambda x, total: total * x, counter.total)}
    loaded = pipeline.load(pipeline.compile(models, {"add": (x,), "read": (x,)}, driver.target))
    assert loaded["add"](x).tolist() == [10, 20]
    assert loaded["read"](2 * x).tolist() == [22, 42]
    assert counter.total.tolist() == [10, 20]


def test_saved_programs_share_a_buffer_by_its_name(tmp_path):
    paths = {name: tmp_path / f"{name}.pt2" for name in ("pair", "single")}
    for path, size in zip(paths.values(), (2, 1), strict=True):
        torch.export.save(torch.export.export(Counter(), (torch.ones(size),)), path)
    loaded = pipeline.load(imported(paths), "reference")
    loaded["single"](torch.tensor([5.0]))
    assert loaded["pair"](torch.zeros(2)).tolist() == [15, 25]


class Idle(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("empty", torch.zeros(0, 3))
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.empty.add_(x)
        return self.total.add_(x) + self.empty.sum(0)


def test_a_buffer_may_be_empty(driver):
    x, module = floats(3), Idle()
    with pipeline.load(pipeline.compile(module, example_inputs=(x,))) as model:
        for _ in range(2):
            assert_close(model(x.numpy()), module(x))
        assert model.state()["empty"].shape == (0, 3)


def test_buffers_of_one_name_and_two_shapes_are_refused():
    programs = {
        f"size{size}": torch.export.export(
            Function(lambda x, total: total.add_(x) + 1, floats(size)), (floats(1),)
        )
        for size in (2, 3)
    }
    with pytest.raises(pipeline.ModelError, match=r"buffer0.*shape or type"):
        imported(programs)


@pytest.mark.parametrize("source", [torch.tensor(2.75), floats(4) * 9, (floats(3, 4) * 9).half()])
def test_a_copy_into_a_whole_buffer_converts_and_broadcasts(source):
    def function(new, buffer):
        return buffer.copy_(new * 2) / 4

    model = Function(function, torch.zeros(3, 4, dtype=torch.int32))
    with pipeline.load(imported(model, source), "reference") as loaded:
        assert_close([loaded(source), loaded.state()["buffer0"]], [model(source), model.buffer0], 0)
