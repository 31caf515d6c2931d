"""Buffers that a model changes."""

import copy

import pytest
import torch

import pipeline
from frontends.harness import Function, assert_close, floats, imported, op_counts
from pipeline._frontends.common.functions import return_of
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import body_of, producer
from support.command import command
from support.marks import repeats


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
        self.total.add_(x)
        return before


def test_entry_points_share_a_buffer_that_one_of_them_only_reads(driver):
    counter, x = Counter(), torch.ones(2)
    models = {"add": counter, "read": Function(lambda x, total: total * x, counter.total)}
    loaded = pipeline.load(pipeline.compile(models, {"add": (x,), "read": (x,)}, driver.target))
    assert loaded["add"](x).tolist() == [10, 20]
    assert loaded["read"](2 * x).tolist() == [22, 42]
    assert counter.total.tolist() == [10, 20]


def test_programs_that_were_saved_from_one_module_share_its_buffer(tmp_path):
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


class Scaler(torch.nn.Module):
    """Its `total` is a constant."""

    def __init__(self, total):
        super().__init__()
        self.total = torch.nn.Buffer(total)

    def forward(self, x):
        return x * self.total


class Doubler(Counter):
    def forward(self, x):
        return self.total.mul_(2) + x


def as_given(name, module, x, folder):
    return module


def exported(name, module, x, folder):
    return torch.export.export(module, (x,))


def saved(name, module, x, folder):
    torch.export.save(torch.export.export(module, (x,)), folder / f"{name}.pt2")
    return folder / f"{name}.pt2"


@pytest.mark.parametrize("form", repeats([as_given, exported, saved], quick=[as_given, saved]))
def test_different_modules_keep_buffers_of_one_name_apart(form, driver, tmp_path):
    x, other_counter = torch.ones(2), Counter()
    other_counter.total = torch.nn.Buffer(torch.ones(3, 2) if form is saved else torch.tensor([10.0, 20.0]))
    modules = {
        "add": Counter(),
        "double": Doubler(),
        "scale": Scaler(Counter().total),
        "other": other_counter,
    }
    sources = {name: form(name, module, x, tmp_path) for name, module in modules.items()}
    examples = dict.fromkeys(modules, (x,)) if form is as_given else None
    loaded = pipeline.load(pipeline.compile(sources, examples, driver.target))
    for name in [*modules, "add", *modules]:
        assert_close(loaded[name](x), modules[name](x))
    assert sorted(loaded.state()) == ["add.total", "double.total", "other.total"]


class Around(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


class Twice(Around):
    def forward(self, x):
        return self.inner(self.inner(x))


@pytest.mark.parametrize("persistent", repeats([True, False], quick=[False]))
def test_wrappers_of_one_module_share_its_buffer_unless_files_leave_that_in_doubt(persistent, tmp_path):
    inner, x = Counter(), torch.ones(2)
    inner.register_buffer("total", inner.total, persistent)
    modules = {
        name: kind(torch.nn.Sequential(inner, torch.nn.PReLU()))
        for name, kind in [("a", Around), ("b", Twice)]
    }
    loaded = pipeline.load(
        imported({name: exported(name, modules[name], x, None) for name in modules}), "reference"
    )
    with pytest.raises(pipeline.ModelError, match=r"whether inner\.0\.total is one buffer or two"):
        imported({name: saved(name, module, x, tmp_path) for name, module in modules.items()})
    for name in "abab":
        assert_close(loaded[name](x), modules[name](x).detach())


def test_globals_of_different_modules_stay_apart_beside_programs_that_share(driver, tmp_path):
    text = """
    ml_program.global private mutable @total(dense<STEP> : tensor<2xf32>) : tensor<2xf32>
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %old = ml_program.global_load @total : tensor<2xf32>
      %new = arith.addf %old, %x : tensor<2xf32>
      ml_program.global_store @total = %new : tensor<2xf32>
      return %old : tensor<2xf32>
    }"""
    counter, x = Counter(), torch.ones(2)
    sources = {"one": tmp_path / "one.mlir", "a": counter, "b": counter, "two": tmp_path / "two.mlir"}
    sources["one"].write_text(text.replace("STEP", "1.0"))
    sources["two"].write_text(text.replace("STEP", "5.0"))
    loaded = pipeline.load(pipeline.compile(sources, {"a": (x,), "b": (x,)}, driver.target))
    assert loaded.entry_points == tuple(sources)
    assert [loaded[name](x)[0] for name in [*sources, *sources]] == [1, 10, 11, 5, 2, 12, 13, 6]


def adds_to_the_first(x, first, second):
    first.add_(x.sum())
    return second * 2


@pytest.mark.parametrize("view", [torch.t, lambda whole: whole[0]])
def test_a_changed_buffer_that_overlaps_another_is_refused(view):
    whole = floats(2, 2)
    models = {"add": Function(lambda x, total: total.add_(x) + 1, whole), "read": Scaler(view(whole))}
    with pytest.raises(pipeline.ModelError, match="changes buffer0, which shares memory with total"):
        pipeline.lower(models, "imported", dict.fromkeys(models, (floats(2),)))
    with pytest.raises(pipeline.ModelError, match="changes one of buffer0 and buffer1, which share memory"):
        imported(Function(adds_to_the_first, whole, view(whole)), floats(2))


def test_a_bad_index_leaves_the_references_state_and_makes_a_device_wait_for_a_reset(runtime, driver):
    def function(at, table, calls):
        return table.index_fill_(0, at, 7).sum() + calls.add_(1)

    good, bad = torch.tensor([1]).numpy(), torch.tensor([9]).numpy()
    module = imported(Function(function, torch.zeros(4), torch.zeros(())), good)
    reference, loaded = (
        pipeline.load(module, "reference"),
        runtime.load(pipeline.compile(module, target=driver.target)),
    )
    for model in (reference, loaded):
        with pytest.raises(pipeline.InputError, match="out of range"):
            model(bad)
    with pytest.raises(pipeline.UsageError, match="reset"):
        loaded(good)
    loaded.reset()
    assert loaded(good) == reference(good) == 8


def test_made_up_inputs_get_their_second_try_on_fresh_state(driver, tmp_path):
    model = Function(lambda at, table: table.add_(1)[at], torch.zeros(2))
    pipeline.compile(model, (torch.zeros(5, dtype=torch.int64),), driver.target).save(tmp_path / "model.vkm")
    assert "[1. 1. 1. 1. 1.]" in command("run", tmp_path / "model.vkm").succeeded()


@pytest.mark.parametrize("source", [torch.tensor(2.75), floats(4) * 9, (floats(3, 4) * 9).half()])
def test_a_copy_into_a_whole_buffer_converts_and_broadcasts(source):
    def function(new, buffer):
        return buffer.copy_(new * 2) / 4

    model = Function(function, torch.zeros(3, 4, dtype=torch.int32))
    with pipeline.load(imported(model, source), "reference") as loaded:
        assert_close([loaded(source), loaded.state()["buffer0"]], [model(source), model.buffer0], 0)
