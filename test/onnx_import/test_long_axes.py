"""Top-k, scans and accumulating scatters: right at any length, and never quadratic in it."""

import math

import numpy as np
import pytest

import pipeline
from onnx_import.graphs import Graph, codes, floats, run_ours
from pipeline_errors import InputError
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import nested_ops


@pytest.mark.models
def test_top_k_and_scans(driver):
    graph = Graph()
    ties, long = (
        graph.input(codes(np.uint8, 2, 300) // 4),
        graph.input(codes(np.int16, 5000, 2).astype(np.int32)),
    )
    graph.check(
        *graph.TopK(graph.Cast(ties, to=1), [290], outputs=2),
        *graph.TopK(long, [3], axis=0, largest=0, outputs=2),
        graph.CumSum(long, np.int32(0)),
        graph.CumSum(graph.Cast(ties, to=7), np.int32(1), reverse=1, exclusive=1),
    )


def test_nan_sorts_past_infinity(driver):
    graph, x = Graph(), np.float32([np.nan, np.inf, 1, np.nan, np.inf, -np.inf])
    _, order = graph.TopK(graph.input(x), [6], largest=0, outputs=2)
    assert run_ours(graph.model(order), graph.feeds)[0].tolist() == np.argsort(x, kind="stable").tolist()


@pytest.mark.models
def test_updates_accumulate_in_their_order(driver):
    graph = Graph()
    x, places = graph.input(floats(3, 7, 2)), codes(np.int8, 2, 70, 2).astype(np.int64)
    updates = graph.input(floats(2, 70, 2) * 10 ** floats(2, 70, 2))
    graph.check(
        graph.ScatterElements(x, graph.input(places % 12 - 7), updates, axis=1, reduction="add"),
        graph.ScatterND(x, graph.input(places % [3, 6]), updates, reduction="max"),
    )


@pytest.mark.models
def test_one_element_takes_more_updates_than_a_loop_has_steps(driver):
    graph, count = Graph(), 300_000
    places = np.where(np.arange(count) % 7, 1, np.arange(count) % 3)
    operands = map(graph.input, (floats(3), places, floats(count)))
    graph.check(graph.ScatterElements(*operands, reduction="add"))


def test_an_update_out_of_range_is_an_error(driver):
    graph = Graph()
    result = graph.ScatterND(floats(3, 4), graph.input([[0, 4]]), floats(1), reduction="add")
    with pytest.raises(InputError, match="out of range"):
        run_ours(graph.model(result), graph.feeds)


def elements_computed(build, size):
    graph = Graph()
    module = pipeline.lower(graph.model(build(graph, graph.input(floats(size)), size)), "imported")
    return sum(
        math.prod(structured.loop_sizes)
        for structured in map(Structured.of, nested_ops(module.operation))
        if structured
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda graph, x, size: graph.TopK(x, [size // 2], outputs=2)[0],
        lambda graph, x, size: graph.CumSum(x, np.int32(0)),
        lambda graph, x, size: graph.ScatterElements(x, graph.input(np.arange(size)), x, reduction="add"),
    ],
    ids=["top-k", "scan", "scatter"],
)
def test_work_is_not_quadratic(build):
    assert elements_computed(build, 100_000) <= 15 * elements_computed(build, 10_000)


def test_a_long_cat_is_shared_among_kernels(driver):
    graph = Graph()
    parts = [graph.input(codes(np.int8, 2, 1 + number % 3)) for number in range(70)]
    manifest = pipeline.compile(graph.check(graph.Concat(*parts, axis=1))).manifest
    assert len(manifest.entry_points[0].dispatches) == 3
