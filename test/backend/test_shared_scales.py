"""Layers that differ only in their scales and zero points share their kernels."""

import numpy as np
import pytest

import pipeline
from backend.targets import opcodes
from passes.graph import Graph, Node, params
from pipeline_ir import build


def layers(count):
    """Quantized linears, whose numbers are so few that every float sum is exact."""
    with Graph() as g:
        x = g.floats(16, 32)
        for n in range(count):
            q = params((3 + 2 * n) / 16, 5 + n)
            weights = g.dq(g.constant(g.random.integers(-2, 3, (32, 32), np.int8)), params((5 + 4 * n) / 64))
            x = g.dq(g.q(x, q), q)
            [product] = build.generic(
                [x.value, weights.value],
                [build.fill([16, 32], build.scalar(0, "f32"))],
                [(0, 2), (1, 2), (0, 1)],
                lambda a, b, total: build.apply("arith.addf", total, build.apply("arith.mulf", a, b)),
                ["parallel", "parallel", "reduction"],
            )
            x = Node(product, x.array @ weights.array.T)
        g.finish(x)
    return g


@pytest.mark.parametrize("target", ["software", "nvidia"])
def test_more_layers_need_no_more_kernels(target):
    few, many = (pipeline.compile(layers(count).module, target=target) for count in (3, 6))
    assert len(few.shaders) == len(many.shaders) == 3


def test_a_zero_point_from_a_table_leaves_the_quantize_cheap():
    shaders = pipeline.compile(layers(4).module, target="nvidia").shaders
    assert not any(opcodes(shader)["OpULessThan"] for shader in shaders)


def check(driver):
    g = layers(4)
    with pipeline.load(pipeline.compile(g.module, target=driver.target)) as model:
        np.testing.assert_array_equal(model(*g.inputs), *g.expected)


def test_each_layer_still_computes_with_its_own(each_driver):
    check(each_driver)


def test_so_it_does_on_cooperative_matrices(matrix_driver):
    check(matrix_driver)
