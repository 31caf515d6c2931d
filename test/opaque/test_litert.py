"""LiteRT's ops, kept or left to a plugin."""

import ml_dtypes
import numpy as np
import pytest

import pipeline
from litert_import.graphs import Graph, Quant, codes, floats, lowered
from opaque.plugins import lowering


def test_an_op_is_kept_or_given_to_a_plugin():
    g = Graph()
    model = g.model(g.NEG(g.TANH(g.input(floats(3, 4)), shape=(3, 4))))
    assert "call @TANH" in str(lowered(model, keep=["TANH"]))
    assert '"litert.TANH"' in str(lowered(model, keep=["tfl.tanh"], passes=lowering("litert.TANH")))


def test_a_kernel_is_told_the_scales_as_from_any_front_end():
    g, seen = Graph(), []
    operands = [
        g.input(codes(np.uint8, 2, 4), Quant(0.5, 200)),
        g.constant(codes(np.int8, 2, 4), Quant([1, 2], axis=0)),
        g.constant(codes(ml_dtypes.int4, 2, 4), Quant([[1, 2], [3, 4]], block=2)),
        g.constant(np.int64([1, 2]), Quant(0.5)),
    ]
    model = g.model(g.op("Mix", *operands, b"", shape=(2, 4)))
    with pytest.raises(pipeline.CompileError, match="it declines"):
        pipeline.compile(model, target="portable", kernels=[pipeline.Kernel("litert.Mix", seen.append, 1)])
    *given, bias = (x.quantization for x in seen[0].operands)
    assert [q.scales.tolist() for q in given] == [0.5, [[1], [2]], [[1, 2], [3, 4]]] and bias is None
    assert (seen[0].results[0].dtype, seen[0].results[0].quantization.zeros) == (np.uint8, 200)
