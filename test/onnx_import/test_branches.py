"""An `If` on the data runs one branch, and only that one may raise an error."""

import numpy as np
import onnx
import pytest
from onnx import helper

import pipeline
from onnx_import.graphs import Graph, assert_matches, branches, floats, loaded_on
from support.marks import repeats


def scattered(g, x, ids, **options):
    return g.ScatterND(x, g.Unsqueeze(ids, [1]), g.Neg(x), **options)


def divided(g, x, ids):
    quotients = g.Div([[7], [8], [9]], g.Sub([[3]], g.Unsqueeze(ids, [1])))
    return g.Mul(x, g.Cast(quotients, to=onnx.TensorProto.FLOAT))


def nested(g, x, ids):
    inner = branches(g, lambda: g.Gather(x, ids), lambda: x)
    return g.If(g.Greater(g.ReduceMax(ids, keepdims=0), np.int64(0)), **inner)


# Each fails where an id is 3.
RISKS = {
    "gather": lambda g, x, ids: g.Gather(floats(3, 4), ids),
    "scatter": scattered,
    "accumulate": lambda g, x, ids: scattered(g, x, ids, reduction="add"),
    "divide": divided,
    "nested": nested,
}


@pytest.mark.parametrize("device", ["vulkan", "reference"])
@pytest.mark.parametrize("risk", repeats(list(RISKS), quick=("gather", "scatter", "divide")))
def test_only_the_branch_that_is_taken_checks_its_indices(risk, device, driver):
    g = Graph()
    x, ids, flag = g.input(floats(3, 4), "x"), g.input([0, 1, 2], "ids"), g.input(True, "flag")
    model = g.model(g.If(flag, **branches(g, lambda: RISKS[risk](g, x, ids), lambda: g.Abs(x))))
    with loaded_on(device, model) as loaded:
        assert_matches(loaded, model, x=floats(3, 4), ids=np.int64([2, 0, 1]), flag=np.array(True))
        assert_matches(loaded, model, x=floats(3, 4), ids=np.int64([2, 3, 1]), flag=np.array(False))
        with pytest.raises(pipeline.InputError, match=r"out of range|by zero"):
            loaded(floats(3, 4), np.int64([2, 3, 1]), np.array(True))


def summed(g, x):
    return g.ReduceSum(x, keepdims=0)


# Each fits only where n is 5 and m is 5.
DEMANDS = {
    "an index": lambda g, x, y: g.Gather(x, np.int64(4)),
    "an index from the back": lambda g, x, y: g.Gather(x, np.int64(-5)),
    "a window": lambda g, x, y: summed(g, g.Conv(g.Unsqueeze(x, [0, 1]), floats(2, 1, 5))),
    "a fixed size": lambda g, x, y: summed(g, g.Mul(x, floats(5))),
    "equal sizes": lambda g, x, y: summed(g, g.Mul(x, y)),
    "a reshape": lambda g, x, y: summed(g, g.Softmax(g.Reshape(x, [-1, 5]))),
    "a divisor": lambda g, x, y: g.Cast(g.Div(g.Size(y), g.Sub(g.Size(x), np.int64(2))), to=1),
}


@pytest.mark.parametrize("demand", repeats(list(DEMANDS), quick=("an index", "equal sizes")))
def test_only_the_branch_that_is_taken_asks_anything_of_sizes(demand, driver):
    g = Graph()
    x, y, flag = g.input(floats(1), "x", ["n"]), g.input(floats(1), "y", ["m"]), g.input(True, "flag")
    model = g.model(g.If(flag, **branches(g, lambda: DEMANDS[demand](g, x, y), lambda: summed(g, y))))
    with loaded_on("vulkan", model, dims={"n": (1, 8), "m": (1, 6)}) as loaded:
        assert_matches(loaded, model, x=floats(5), y=floats(5), flag=np.array(True))
        for n, m in ((1, 6), (2, 3), (8, 1)):
            assert_matches(loaded, model, x=floats(n), y=floats(m), flag=np.array(False))
        with pytest.raises(pipeline.InputError):
            loaded(floats(2), floats(3), np.array(True))


def test_a_branch_that_does_not_fit_the_shapes_fails_only_where_it_is_taken(driver):
    g = Graph()
    x, flag = g.input(floats(3), "x"), g.input(True, "flag")
    model = g.model(g.If(flag, **branches(g, lambda: g.Neg(x), lambda: g.Gather(x, [0, 1, 5], name="past"))))
    with loaded_on("vulkan", model) as loaded:
        assert_matches(loaded, model, x=floats(3), flag=np.array(True))
        with pytest.raises(pipeline.InputError, match=r"past \(Gather\): the index 5 is out of range"):
            loaded(floats(3), np.array(False))


@pytest.mark.parametrize(
    ("then", "otherwise", "message"),
    [
        (lambda g: g.Neg("x"), lambda g: g.Neg("ghost"), "nothing defines 'ghost'"),
        (lambda g: g.Gather("x", [7]), lambda g: g.Gather("x", [8]), "the index 8 is out of range"),
    ],
)
def test_what_no_call_could_get_past_is_refused(then, otherwise, message):
    g = Graph()
    g.input(floats(3), "x")
    model = g.model(g.If(g.input(True), **branches(g, lambda: then(g), lambda: otherwise(g))))
    with pytest.raises(pipeline.ModelError, match=message):
        pipeline.lower(model, "imported")


def test_a_loop_with_no_condition_of_its_own_obeys_its_bodys(driver):
    g, kinds = Graph(), onnx.TensorProto
    x, two = g.input(floats(3)), g.Identity(np.int64(2))
    nodes = [
        helper.make_node("Add", ["total", x], ["next"]),
        helper.make_node("Less", ["step", two], ["more"]),
    ]
    inputs = {"step": (kinds.INT64, []), "going": (kinds.BOOL, []), "total": (kinds.FLOAT, [3])}
    declared = [helper.make_tensor_value_info(name, *type_) for name, type_ in inputs.items()]
    body = helper.make_graph(nodes, "body", declared, [onnx.ValueInfoProto(name=n) for n in ("more", "next")])
    g.check(g.Loop(np.int64(9), None, x, body=body), tolerance=1e-6)


def test_branches_may_give_different_sizes(driver):
    g = Graph()
    x, flag = g.input(floats(1, 3), "x", ["n", 3]), g.input(True, "flag")
    y = g.If(flag, **branches(g, lambda: g.Concat(x, x, axis=0), lambda: g.Slice(x, [0], [2], [1])))
    model = g.model(y, g.Softmax(y, axis=0))
    with loaded_on("vulkan", model, dims={"n": (1, 4)}) as loaded:
        for n, holds in ((4, True), (1, True), (3, False)):
            assert_matches(loaded, model, x=floats(n, 3), flag=np.array(holds))


def test_a_test_of_sizes_is_a_formula_that_shapes_may_follow(driver):
    g = Graph()
    x = g.input(floats(1), "x", ["n"])
    is_long = g.And(g.Greater(g.Size(x), np.int64(2)), g.Not(g.Equal(g.Size(x), np.int64(5))))
    filled = g.Expand(summed(g, x), g.Where(is_long, [3], g.Shape(x)))
    model = g.model(g.If(is_long, **branches(g, lambda: g.Neg(x), lambda: g.Exp(x))), filled)
    assert "pipeline.measures" not in str(pipeline.lower(model, "imported", dims={"n": (1, 6)}))
    with loaded_on("vulkan", model, dims={"n": (1, 6)}) as loaded:
        for n in (2, 3, 5, 6):
            assert_matches(loaded, model, x=floats(n))
