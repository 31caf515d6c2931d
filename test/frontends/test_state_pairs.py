"""`--state INPUT=OUTPUT`, against the framework with each output fed back by hand."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from onnx_import.graphs import Graph, floats, named_outputs, run_onnx_runtime
from pipeline_errors import InputError, UsageError
from support.command import command
from support.ranges import poison


def lstm():
    g = Graph()
    x = g.input(floats(1), "x", ["steps", "batch", 3])
    h, c = (g.input(floats(1), name, [1, "batch", 4]) for name in "hc")
    y, h, c = g.LSTM(x, floats(1, 16, 3), floats(1, 16, 4), None, None, h, c, hidden_size=4, outputs=3)
    return named_outputs(g, {"y": y, "next_h": h, "next_c": c})


def growing(with_mask=False):
    """Each new row's products with all the rows so far."""
    g = Graph()
    x, past = g.input(floats(1), "x", [2, "new", 3]), g.input(floats(1), "past", [2, "old", 3])
    present = g.Concat(past, x, axis=1)
    scores = g.MatMul(x, g.Transpose(present, perm=[0, 2, 1]))
    scores = g.Mul(scores, g.input(floats(1), "mask", ["total"])) if with_mask else scores
    return named_outputs(g, {"scores": scores, "present": present})


def on_reference(source, *examples, **options):
    return pipeline.load(pipeline.lower(source, "imported", *examples, **options), "reference")


def test_a_streaming_lstm_keeps_each_sequence_of_a_batch_apart(driver):
    model, state = lstm(), {name: np.zeros((1, 3, 4), np.float32) for name in "hc"}
    artifact = pipeline.compile(model, dims={"steps": (1, 5), "batch": (1, 3)}, state={"h": "next_h", "c": 2})
    with pipeline.load(artifact) as loaded:
        for steps, batch in [(2, 3), (5, 1), (1, 2), (3, 3)]:
            x, given = (
                floats(steps, batch, 3),
                {name: array[:, :batch].copy() for name, array in state.items()},
            )
            y, state["h"][:, :batch], state["c"][:, :batch] = run_onnx_runtime(model, {"x": x} | given)
            assert_allclose(loaded(x), y, atol=1e-5)
        assert loaded.state().keys() == state.keys()
        assert_allclose(loaded.state()["c"], state["c"], atol=1e-5)


@pytest.mark.parametrize("with_mask", [True, pytest.param(False, marks=pytest.mark.models)])
def test_a_cache_grows_up_to_its_range(with_mask, driver):
    model, past = growing(with_mask), floats(2, 0, 3)
    dims = {"new": (1, 3), "old": (0, 6)} | ({"total": (1, 9)} if with_mask else {})

    def inputs(count):
        return {"x": floats(2, count, 3)} | ({"mask": floats(past.shape[1] + count)} if with_mask else {})

    with pipeline.load(pipeline.compile(model, dims=dims, state={"past": "present"})) as loaded:
        for count in (2, 1, 3):
            saved, given = loaded.state(), inputs(count)
            scores, past = run_onnx_runtime(model, given | {"past": past})
            assert_allclose(poison(loaded)(**given), scores, atol=1e-5, strict=True)
        assert loaded.state()["past.shape[1]"] == 6
        assert_array_equal(loaded.state()["past"], past)
        with pytest.raises(InputError, match="the state past would grow past 6 along axis 1"):
            loaded(**inputs(1))
        loaded.set_state(saved)
        assert_allclose(loaded(**given), scores, atol=1e-5)
        if with_mask:
            loaded.reset()
            with pytest.raises(
                InputError, match=r"past.shape\[1\] is not what this call needs|given the state"
            ):
                loaded(**given)


class Sums(torch.nn.Module):
    """With a branch on the batch, and an input that changes in place."""

    def forward(self, total, x, calls):
        calls += 1
        total = total + (x - x.mean(0) if x.shape[0] > 1 else x)
        return total, total * 2


@pytest.mark.models
def test_a_module_with_branches_and_a_changed_input(driver):
    shapes = dict.fromkeys(("total", "x"), ((1, 3), 2))
    examples, total = (torch.ones(2, 2), torch.ones(2, 2), torch.zeros(1)), torch.zeros(3, 2)
    with pipeline.load(pipeline.compile(Sums(), examples, shapes=shapes, state={"total": 0})) as loaded:
        calls = torch.zeros(1)
        for batch in (3, 1, 2, 3):
            x = torch.randn(batch, 2)
            total[:batch], doubled = Sums()(total[:batch], x, torch.zeros(1))
            torch.testing.assert_close(loaded(x, calls), doubled)
        assert calls == 4
    counting = on_reference(Sums(), examples, state={"calls": "calls"})
    counting(*examples[:2])
    assert counting.state() == {"calls": [1]}


def test_mlir_by_position_on_the_command_line(driver, tmp_path):
    (path := tmp_path / "sums.mlir").write_text("""
        func.func @main(%a: tensor<2xi32>, %b: tensor<2xi32>, %x: tensor<2xi32>)
            -> (tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) {
          %sum = arith.addi %b, %x : tensor<2xi32>
          return %a, %sum, %a : tensor<2xi32>, tensor<2xi32>, tensor<2xi32>
        }""")
    flags = "--state", "arr_0=1", "--state", "arr_1=-1", "-o", tmp_path / "sums.vkm"
    command("compile", path, *flags).succeeded()
    with pipeline.load(tmp_path / "sums.vkm") as loaded:
        assert [loaded([n, 0])[0] for n in (1, 10, 100, 0, 0)] == [0, 1, 10, 101, 10]
    command("compile", path, "--state", "h").refused("write an input and an output")


def scaled(name, output, size=2):
    g = Graph()
    total = g.Add(g.input(floats(size), name), g.input(floats(size), "x"))
    return named_outputs(g, {output: total, "y": g.Neg(total)})


def test_the_models_of_a_dict_share_state_unless_it_is_under_their_keys():
    models, x = {"a": scaled("h", "next"), "b": scaled("h", "next")}, np.float32([1, 2])
    shared = on_reference(models, state={"h": "next"})
    own = on_reference(models, state={"a": {"h": "next"}, "b": {"h": 0}})
    for loaded, expected in ((shared, -2 * x), (own, -x)):
        loaded["a"](x)
        assert_array_equal(loaded["b"](x), expected)
    assert own.state().keys() == {"a.h", "b.h"}
    with pytest.raises(UsageError, match=r"float32\[2\] in one and float32\[3\] in another.*under its key"):
        on_reference(models | {"b": scaled("h", "next", 3)}, state={"h": "next"})


def test_one_model_leaves_a_result_of_any_length_for_another():
    g, h = Graph(), Graph()
    writer = named_outputs(g, {"hidden": g.Neg(g.input(floats(1), "x", ["n"]))})
    reader = named_outputs(h, {"y": h.Mul(h.input(floats(1), "memory", ["m"]), h.input(floats(1), "factor"))})
    models, dims = {"write": writer, "read": reader}, {"n": (1, 5), "m": (1, 5)}
    loaded = on_reference(models, dims=dims, state={"memory": "hidden"})
    for x in (floats(5), floats(2)):
        assert loaded["write"](x) == ()
        assert_array_equal(loaded["read"]([2]), -2 * x)


def test_entry_points_of_several_batches_share_the_first_rows():
    g = Graph()
    total = g.Add(*(g.input(floats(1), name, ["batch"]) for name in "hx"))
    loaded = on_reference(
        named_outputs(g, {"next": total, "y": total}), shapes=[{"x": [1]}, {"x": [3]}], state={"h": "next"}
    )
    loaded(np.float32([1, 2, 3]))
    loaded(np.float32([10]))
    assert loaded(np.float32([0, 0, 0])).tolist() == [11, 2, 3]


@pytest.mark.parametrize(
    ("state", "old", "message"),
    [
        ({"pasts": "present"}, 2, "no such input. The inputs are x, past"),
        ({"past": 2}, 2, "no such output. The outputs are scores, present"),
        (
            {"past": "present"},
            2,
            r"is float32\[2x2x3\], but the output is float32\[2x3x3\]. If the state grows",
        ),
        ({"past": "present", "arr_1": 1}, (0, 4), "already paired"),
        ({"past": None}, 2, "an output's name or position"),
        (["past"], 2, "state is a dict"),
    ],
)
def test_a_wrong_pair_is_refused(state, old, message):
    with pytest.raises(UsageError, match=message):
        on_reference(growing(), dims={"new": 1, "old": old}, state=state)


def test_a_state_follows_the_one_input_of_its_range():
    g = Graph()
    h, x = g.input(floats(1), "h", ["m"]), g.input(floats(1), "x", ["n"])
    model = named_outputs(g, {"next": g.Add(h, g.ReduceSum(x)), "y": h})
    loaded = on_reference(model, dims={"m": (1, 3), "n": (1, 3)}, state={"h": "next"})
    assert loaded(np.float32([1, 2])).tolist() == [0, 0]
    assert loaded(np.float32([0, 0, 0])).tolist() == [3, 3, 0]


def test_a_wrong_type_or_a_size_that_nothing_gives_is_refused():
    g = Graph()
    h = g.input(floats(1), "h", ["n"])
    model = named_outputs(g, {"same": g.Neg(h), "codes": g.Cast(h, to=6)})
    with pytest.raises(UsageError, match=r"is float32\[1..4\], but the output is int32\[1..4\]$"):
        on_reference(model, dims={"n": (1, 4)}, state={"h": "codes"})
    with pytest.raises(UsageError, match="no other input gives the size of its axis 0"):
        on_reference(model, dims={"n": (1, 4)}, state={"h": "same"})


def test_verify_feeds_the_state_to_the_framework():
    options = {"dims": {"new": (1, 2), "old": (0, 6)}, "state": {"past": "present"}, "device": "reference"}
    assert pipeline.verify(growing(), **options).verified

    def forget(module):
        function = module.body.operations[0]
        end = function.regions[0].blocks[0].operations[-1]
        end.operands[1] = function.arguments[1]

    departure = pipeline.verify(growing(), **options, hooks={"imported": forget}).departure
    assert departure.stage == "import"
