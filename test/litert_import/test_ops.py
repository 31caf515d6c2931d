"""What the sweep cannot draw: chains of ops on shapes, and operands that are not valid."""

import numpy as np
import pytest

import pipeline
from litert_import.graphs import (
    Graph,
    Quant,
    assert_same,
    codes,
    floats,
    ints,
    loaded,
    lowered,
    options,
    oracle,
)


def size_of(g, x, axis):
    ends = ints(axis), ints(axis + 1), ints(1)
    return g.STRIDED_SLICE(
        g.SHAPE(x, options("Shape", outType=2), dtype=np.int32),
        *ends,
        options("StridedSlice", shrinkAxisMask=1),
    )


def packed(g, *sizes):
    parts = [np.int32(size) if isinstance(size, int) else size for size in sizes]
    return g.PACK(*parts, options("Pack", valuesCount=len(parts)), dtype=np.int32)


def test_arithmetic_on_shapes_gives_formulas_and_measures_nothing(driver):
    g = Graph()
    x = g.input(floats(1, 6, 8, 2), name="x", dynamic=(1, 2))
    height, width = size_of(g, x, 1), size_of(g, x, 2)
    shape = g.SHAPE(x, options("Shape", outType=4), dtype=np.int64)
    pixels = g.CAST(g.REDUCE_PROD(g.GATHER(shape, ints(1, 2)), ints(0)), dtype=np.int32)
    larger = g.CAST(g.MUL(g.CAST(height, dtype=np.float32), np.float32(1.5), options("Mul")), dtype=np.int32)
    missing = g.FLOOR_MOD(g.NEG(width), np.int32(4))
    amounts = g.PACK(
        packed(g, 0, 0),
        packed(g, 0, 0),
        packed(g, 0, missing),
        packed(g, 0, 0),
        options("Pack", valuesCount=4),
    )
    half = g.FLOOR_DIV(g.ADD(height, np.int32(1), options("Add")), np.int32(2))
    model = g.model(
        g.RESHAPE(x, packed(g, pixels, -1)),
        g.RESIZE_BILINEAR(
            x,
            packed(g, larger, g.MAXIMUM(width, np.int32(5))),
            options("ResizeBilinear", halfPixelCenters=True),
        ),
        g.PAD(x, amounts),
        g.SLICE(x, packed(g, 0, g.SUB(height, half, options("Sub")), 0, 0), packed(g, 1, half, -1, 2)),
        g.RANGE(np.int32(0), width, np.int32(3)),
        g.FILL(packed(g, half, 2), np.float32(7), dtype=np.float32),
    )
    shapes = {"x": (1, (2, 9), (2, 11), 2)}
    assert "pipeline.measures" not in str(lowered(model, shapes=shapes))
    ours = loaded(model, shapes=shapes)
    for image in (floats(1, 2, 2, 2), floats(1, 9, 11, 2), floats(1, 5, 8, 2)):
        assert_same(ours(image), oracle(model, [image]))


def test_a_bad_value_is_an_error_after_the_run_as_in_litert(driver):
    g, table = Graph(), floats(3, 4)
    spoiled = {
        "index": 3,
        "point": -1,
        "start": 3,
        "segment": 2,
        "length": 5,
        "power": -1,
        "divisor": 0,
        "amount": -1,
    }
    given = {name: g.input(ints(1), name=name) for name in spoiled}
    model = g.model(
        g.GATHER(table, given["index"]),
        g.GATHER_ND(table, given["point"]),
        g.SLICE(table[0], given["start"], ints(2)),
        g.UNSORTED_SEGMENT_SUM(table[:1], given["segment"], np.int32(2)),
        g.REVERSE_SEQUENCE(table[:1], given["length"], options("ReverseSequence", seqDim=1)),
        g.POW(ints(2), given["power"]),
        g.FLOOR_DIV(ints(7), given["divisor"]),
        g.PAD(table[0], g.RESHAPE(g.TILE(given["amount"], ints(2)), ints(1, 2))),
    )
    ours = loaded(model, bounds=8)
    assert_same(ours(**g.feeds), oracle(model, g.feeds))
    for name, value in spoiled.items():
        feeds = g.feeds | {name: ints(value)}
        with pytest.raises(RuntimeError):
            oracle(model, feeds)
        with pytest.raises(pipeline.InputError):
            ours(**feeds)


def _int8(g, scale):
    return g.input(codes(np.int8, 2), Quant(scale))


# Each takes a graph, and an input of [1, 4, 4, 2].
INVALID = {
    "the index -1 is out of range": lambda g, x: g.GATHER(x, ints(-1)),
    "the index 4 is out of range": lambda g, x: g.GATHER_ND(x, ints(0, 4)),
    "has no axis 4": lambda g, x: g.SUM(x, ints(4)),
    "cannot get an axis 5": lambda g, x: g.EXPAND_DIMS(x, np.int32(5)),
    "cannot lose its axis 1": lambda g, x: g.SQUEEZE(x, options("Squeeze", squeezeDims=[1])),
    r"cannot be reshaped to \[-1, -1\]": lambda g, x: g.RESHAPE(x, ints(-1, -1)),
    "does not broadcast to": lambda g, x: g.BROADCAST_TO(x, ints(1, 4, 4, 3), version=2),
    "does not fit into a size of 4": lambda g, x: g.SLICE(x, ints(0, 3, 0, 0), ints(1, 2, 1, 1)),
    "step cannot be zero": lambda g, x: g.STRIDED_SLICE(x, ints(0), ints(1), ints(0)),
    "cannot be negative": lambda g, x: g.PAD(x, np.full((4, 2), -1, np.int32)),
    "cannot be split evenly": lambda g, x: g.SPLIT(
        np.int32(1), x, options("Split", numSplits=3), dtype=np.float32, outputs=3
    )[0],
    "cut into blocks of 3": lambda g, x: g.SPACE_TO_DEPTH(x, options("SpaceToDepth", blockSize=3)),
    "both align the corners": lambda g, x: g.RESIZE_BILINEAR(
        x, ints(2, 2), options("ResizeBilinear", alignCorners=True, halfPixelCenters=True)
    ),
    "has no top 3": lambda g, x: g.TOPK_V2(
        x, np.int32(3), outputs=[g.tensor(np.float32), g.tensor(np.int32)]
    )[0],
    "types float32 and int32": lambda g, x: g.ADD(x, ints(1), options("Add")),
    "result's scale and zero point": lambda g, _: g.CONCATENATION(
        _int8(g, 1), _int8(g, 2), options("Concatenation")
    ),
    "do not lead from its start": lambda g, _: g.RANGE(*ints(3, 0, 1)),
    "rise by at most 1": lambda g, _: g.SEGMENT_SUM(floats(2), ints(0, 2)),
    "divided by zero": lambda g, x: g.FLOOR_DIV(x, np.float32(0)),
}


@pytest.mark.parametrize("message", INVALID)
def test_what_litert_calls_invalid_is_an_error_that_names_the_cause(message):
    g = Graph()
    model = g.model(INVALID[message](g, g.input(floats(1, 4, 4, 2))))
    with pytest.raises((RuntimeError, ValueError)):
        oracle(model, g.feeds)
    with pytest.raises(pipeline.ModelError, match=message):
        lowered(model)


@pytest.mark.parametrize("op", ["DIV", "MEAN", "MUL", "SUM"])
def test_bytes_without_scales_are_refused_where_litert_gives_zeros(op):
    g = Graph()
    x = g.input(np.array([7, 9], np.int8))
    model = g.model(g.op(op, x, ints(0)) if op in ("MEAN", "SUM") else g.op(op, x, x, options(op.title())))
    assert not oracle(model, g.feeds)[0].any()
    with pytest.raises(pipeline.CompileError, match="on int8 it needs scales"):
        lowered(model)


def test_the_maximum_of_nothing_is_the_least_finite_float():
    g = Graph()
    x = g.input(-np.abs(floats(5)))
    positive = g.GATHER_ND(x, g.WHERE(g.GREATER(x, np.float32(0), dtype=bool), dtype=np.int64))
    g.check(g.REDUCE_MAX(positive, ints(0)), device="reference")


@pytest.mark.models
def test_random_ops_draw_from_their_distributions(driver):
    g, count, shares = Graph(), 4000, np.array([[0.1, 0.6, 0.3]], np.float32)
    seeds = options("Random", seed=3, seed2=4)
    uniform, normal = (
        g.op(name, ints(count), seeds, dtype=np.float32)
        for name in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
    )
    classes = g.MULTINOMIAL(g.input(np.log(shares) + 5), np.int32(count), options("Random"), dtype=np.int64)
    uniform, normal, classes = loaded(g.model(uniform, normal, classes))(*g.feeds.values())
    moments = [uniform.mean(), uniform.var(), normal.mean(), normal.var()]
    np.testing.assert_allclose(moments, [1 / 2, 1 / 12, 0, 1], 0.1, 0.05)
    np.testing.assert_allclose(np.bincount(classes[0]) / count, shares[0], 0, 0.03)
