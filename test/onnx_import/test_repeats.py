"""Nodes of one form have their types inferred once, and each must still come out as itself."""

import numpy as np
import pytest

import pipeline
from onnx_import.graphs import Graph, floats, op_names, run_onnx_runtime
from pipeline._frontends.common.functions import module_ops


def layers(graph, x, count):
    for _ in range(count):
        x = graph.Softmax(graph.LayerNormalization(graph.MatMul(x, floats(6, 6)), floats(6), floats(6)))
    return x


def test_each_copy_takes_its_own_operands(driver):
    graph = Graph()
    x = graph.input(floats(6, 6))
    graph.check(layers(graph, x, 3), graph.MatMul(x, x), tolerance=1e-5)


def test_forms_that_differ_in_one_thing_are_kept_apart(driver):
    graph = Graph()
    x, wide = graph.input(floats(1, 2, 4, 4)), graph.input(floats(1, 2, 4, 6))
    graph.check(
        *(graph.Softmax(value, axis=axis) for value in (x, wide) for axis in (2, 3)),
        *(graph.Reshape(x, np.array(shape)) for shape in ([4, 8], [8, 4])),
        *(graph.Resize(x, None, np.float32([1, 1, scale, 2])) for scale in (1, 2)),
        *(graph.Cast(x, to=kind) for kind in (6, 7)),
        *graph.node("Split", x, outputs=2, axis=2, num_outputs=2),
        tolerance=1e-6,
    )


def test_each_copy_is_located_at_its_own_node():
    graph = Graph()
    second = graph.Softmax(first := graph.Softmax(graph.input(floats(2, 3))))
    module = pipeline.lower(graph.model(second), "imported")
    places = [str(op.location) for op in module_ops(module) if "math.exp" in str(op)]
    assert places == [f'loc("{first}")', f'loc("{second}")']


def test_each_kept_dispatch_names_its_own_node():
    graph = Graph()
    second = graph.Softmax(first := graph.Softmax(graph.input(floats(2, 3))))
    artifact = pipeline.compile(graph.model(second), target="portable", keep=["softmax"])
    assert [dispatch.source for dispatch in artifact.manifest.entry_points[0].dispatches] == [first, second]


@pytest.mark.parametrize("keep", [["softmax"], ["softmax", "layer_norm"]])
def test_each_call_of_a_kept_op_stays_apart(keep, driver):
    graph = Graph()
    model = graph.model(layers(graph, graph.input(floats(6, 6)), 2))
    assert op_names(pipeline.lower(model, "imported", keep=keep)).count("func.call") == 2 * len(keep)
    actual = pipeline.load(pipeline.compile(model, keep=keep))(*graph.feeds.values())
    np.testing.assert_allclose(actual, run_onnx_runtime(model, graph.feeds)[0], atol=1e-5)


def test_inference_checks_a_long_operand_of_floats():
    graph = Graph(opset=9)
    hot = graph.OneHot(np.full(40, -1, np.float32), np.int64(3), graph.input(floats(2)))
    with pytest.raises(pipeline.ModelError, match="negative"):
        pipeline.lower(graph.model(hot), "imported")
