"""Values and attributes at the edges of what an op takes: ONNX Runtime's result, or an error as there."""

import numpy as np
import pytest
from onnx import TensorProto

import pipeline
from onnx_import.graphs import Graph, codes, floats, run_ours, scales
from pipeline_errors import CompileError, InputError, ModelError
from support.marks import repeats

pytestmark = pytest.mark.usefixtures("driver")

F32, I32 = np.float32, np.int32


def test_the_ends_of_number_ranges():
    g = Graph()
    x, infinities = g.input(floats(3, 4)), g.input(F32([-np.inf, 1, np.inf]))
    g.check(
        g.Clip(infinities, F32(0)),
        g.Clip(infinities, None, F32(0)),
        g.Pow(g.input(F32([-1, -1, -2, -0.0])), g.input([2**24 + 1, 2**40, 3, 0])),
        g.ReduceMean(g.input(I32([2**30] * 4))),
        g.Range(0, 2**60 + 1, 2**59),
        *(g.Slice(x, [2], [end], [1], [-1]) for end in (2**31 - 1, 2**63 - 1)),
        g.QuantizeLinear(F32([0, 1, -1]), F32(0), np.int8(3)),
    )


def test_an_axis_that_is_named_twice_counts_once():
    g = Graph()
    g.check(g.ReduceMean(g.input(floats(3, 4)), [1, -1]), tolerance=1e-6)


@pytest.mark.parametrize("opset", [21, 23])
def test_a_quantize_divides_in_the_type_of_its_scale_since_opset_23(opset):
    g = Graph(opset)
    g.check(g.QuantizeLinear(g.input(np.float16(floats(2000) * 5)), np.float16(0.1013), np.int8(0)))


def test_padding_is_zero_beside_an_infinite_pixel():
    g, image = Graph(), floats(1, 2, 3, 3)
    image[..., 0, 0] = np.inf
    g.check(g.GridSample(g.input(image), g.input(F32([[[[5, 5], [0.9, 0.9]]]]))), tolerance=1e-6)


def test_a_signal_may_have_rank_2():
    g = Graph(17)
    g.check(g.STFT(g.input(floats(2, 100)), np.int64(8), floats(20)), tolerance=1e-5)


def test_statistics_have_the_stash_type():
    g = Graph()
    model = g.model(
        *g.LayerNormalization(g.input(floats(2, 4)), floats(4), outputs=3, stash_type=TensorProto.BFLOAT16)
    )
    assert [result.dtype.name for result in run_ours(model, g.feeds)] == ["float32", "bfloat16", "bfloat16"]


def recurrent(g, x, lengths):
    return g.GRU(
        g.Unsqueeze(x, [2]), floats(1, 6, 1), floats(1, 6, 2), None, g.Cast(lengths, to=6), hidden_size=2
    )


@pytest.mark.parametrize("build", [recurrent, lambda g, x, lengths: g.ReverseSequence(x, lengths)])
def test_the_length_of_a_sequence_is_checked(build):
    g = Graph()
    x = g.input(floats(3, 2))
    with pipeline.load(pipeline.compile(g.model(build(g, x, g.input([0, 0]))))) as loaded:
        loaded(floats(3, 2), np.int64([0, 3]))
        for wrong in (-1, 4):
            with pytest.raises(InputError, match="the length of a sequence is out of range for a size of 3"):
                loaded(floats(3, 2), np.int64([wrong, 3]))
    with pytest.raises(ModelError, match="the length of a sequence is out of range"):
        pipeline.lower(g.model(build(g, x, g.Identity([4, 3]))), "imported")


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_a_known_divisor_of_zero_is_an_error(op):
    g = Graph()
    x = g.input(floats(1), "x", ["n"])
    for dividend in ([4, 5], g.Cast(x, to=TensorProto.INT64), g.Shape(x)):
        with pytest.raises(ModelError, match="an integer is divided by zero"):
            pipeline.lower(g.model(g.node(op, dividend, [0])), "imported", dims={"n": (1, 4)})
    model = g.model(g.node(op, [7], g.Sub(g.Shape(x), [1])))
    with pipeline.load(pipeline.compile(model, dims={"n": (1, 4)})) as loaded:
        assert loaded(floats(3)).tolist() == [{"Div": 3, "Mod": 1}[op]]
        with pytest.raises(InputError, match="an integer is divided by zero"):
            loaded(floats(1))


@pytest.mark.parametrize("dtype", repeats([np.uint8, np.int32, np.int64], quick=[np.int64]))
@pytest.mark.parametrize(("op", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
def test_a_divisor_of_zero_is_an_error_after_the_run(op, attributes, dtype):
    g, dividends = Graph(), dtype([7, 8])
    model = g.check(g.node(op, g.input(dividends), g.input(dtype([2, 3])), **attributes))
    with pytest.raises(InputError, match="by zero"):
        run_ours(model, {"input0": dividends, "input1": dtype([2, 0])})


def grouped(g, **attributes):
    x = g.input(floats(1, 3, 16))
    operands = (x, x, x, None, None, I32([2]), I32(3))
    return g.microsoft("GroupQueryAttention", *operands, num_heads=2, kv_num_heads=2, **attributes)


def ragged_experts(g):
    layer = codes(np.uint8, 2, 48, 24), scales(2, 48, 2), None
    return g.microsoft("QMoE", g.input(floats(1, 48)), g.input(floats(1, 2)), *layer, *layer, block_size=32)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda g: g.Gemm(g.input(I32([[1]])), I32([[4]]), alpha=0.5), CompileError, "a whole 'alpha'"),
        (lambda g: g.GridSample(g.input(I32([[[[1]]]])), floats(1, 1, 1, 2)), CompileError, "sampling int32"),
        (lambda g: grouped(g, local_window_size=0), ModelError, "local_window_size"),
        (lambda g: grouped(g, local_window_size=2, causal=0), ModelError, "local_window_size"),
        (ragged_experts, CompileError, "'block_size' must divide rows of 48"),
        (lambda g: g.Split(g.input(floats(6)), num_outputs=2, outputs=3)[0], ModelError, "num_outputs"),
        (lambda g: g.STFT(g.input(floats(1, 9)), 1, floats(4), 5), ModelError, "does not fit frames of 5"),
    ],
)
def test_an_attribute_that_cannot_be_obeyed_is_refused(build, error, message):
    g = Graph()
    with pytest.raises(error, match=message):
        pipeline.lower(g.model(build(g)), "imported")
