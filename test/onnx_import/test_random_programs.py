"""Quantized ops along ranges: a sample of `make test-onnx-programs`, and programs that once failed."""

import ml_dtypes
import numpy as np
import pytest

import pipeline
from onnx_import.graphs import Graph, codes, run_onnx_runtime, scales
from onnx_import.random_programs import check
from support.marks import repeats
from support.ranges import poison


@pytest.mark.parametrize("seed", repeats(range(100), quick=[0]))
def test_a_random_program(seed, driver):
    check(seed)


def test_blocks_of_a_table_gathered_along_a_range(driver):
    g = Graph()
    ids = g.input([[0]], "ids", ["batch", "length"])
    packed = g.microsoft(
        "GatherBlockQuantized", codes(ml_dtypes.int4, 50, 64), ids, scales(50, 2), block_size=32
    )
    rows = (g.Gather(table, ids) for table in (codes(np.int8, 50, 40), scales(50, 3)))
    model = g.model(packed, g.DequantizeLinear(*rows, axis=2, block_size=16))
    with pipeline.load(pipeline.compile(model, dims={"batch": 1, "length": (1, 8)})) as loaded:
        for length in (1, 5, 8):
            feeds = {"ids": np.arange(length)[None] * 7}
            for actual, expected in zip(poison(loaded)(**feeds), run_onnx_runtime(model, feeds), strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)
