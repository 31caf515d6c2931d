"""Random arithmetic on sizes and data, which then gives sizes. A wrong bound or formula fails it."""

import random

import numpy as np
import pytest

import pipeline
from loops.onnx_models import graph_of
from onnx_import.graphs import run_onnx_runtime
from support.marks import repeats

f32, i64 = np.float32, np.int64
BOUND = 400


def random_graph(seed, g, x, *numbers):
    draw = random.Random(seed)
    values = [*numbers, g.Shape(x)]

    def value():
        return draw.choice(values[-5:] if draw.random() < 0.7 else values)

    def operand():
        return value() if draw.random() < 0.4 else i64([draw.randint(-3, 6)])

    def through_floats():
        real = g.node(
            draw.choice(["Mul", "Div", "Add"]), g.Cast(value(), to=1), f32(draw.choice([0.7, 2, -1.5, 3]))
        )
        return g.Cast(g.node(draw.choice(["Floor", "Ceil", "Round", "Abs", "Neg", "Relu"]), real), to=7)

    steps = [
        lambda: g.node(draw.choice(["Add", "Sub", "Min", "Max"]), value(), operand()),
        lambda: g.node(draw.choice(["Add", "Sub", "Min", "Max"]), operand(), value()),
        lambda: g.node(draw.choice(["Mul", "Div", "Mod"]), value(), i64([draw.choice([-2, 2, 3])])),
        lambda: g.node(draw.choice(["Neg", "Abs", "Sign"]), value()),
        lambda: g.Clip(value(), i64(draw.randint(-2, 2)), i64(draw.randint(2, 9))),
        lambda: g.Where(
            g.node(draw.choice(["Less", "Equal", "Greater"]), value(), operand()), operand(), operand()
        ),
        lambda: g.Cast(g.Cast(value(), to=draw.choice([2, 3, 6, 9])), to=7),
        lambda: g.Slice(g.Concat(value(), operand(), value(), axis=0), [at := draw.randint(0, 2)], [at + 1]),
        lambda: g.node(draw.choice(["ReduceSum", "ReduceMax"]), g.Cast(g.Greater(x, value()), to=7)),
        lambda: g.ArgMax(x),
        through_floats,
    ]
    users = [
        lambda: g.Range(g.Squeeze(operand()), g.Squeeze(value()), i64(draw.choice([1, 1, 2, -1]))),
        lambda: g.Slice(x, operand(), value(), [0], [draw.choice([1, 1, 2, -1])]),
        lambda: g.Slice(x, start := value(), g.Add(start, [draw.randint(2, 3)])),
        lambda: g.Tile([1], g.Max(value(), [0])),
        lambda: g.Pad(x, g.Concat(g.Max(value(), [-1]), g.Abs(operand()), axis=0)),
    ]
    outputs = []
    for _ in range(4):
        values += [draw.choice(steps)() for _ in range(draw.randint(1, 3))]
        outputs.append(draw.choice(users)())
        if draw.random() < 0.3:
            values.append(g.Shape(outputs[-1]))
    return outputs


@pytest.mark.parametrize("seed", repeats(range(60), quick=[]))
def test_random_sizes(seed):
    arrays = np.random.default_rng(seed)
    calls = [[arrays.integers(-5, 9, size) for size in (n, 1, 1)] for n in arrays.integers(1, 9, 30)]
    model = graph_of(lambda *given: random_graph(seed, *given), calls[0], {0: ["n"]})
    ours = pipeline.load(pipeline.lower(model, "imported", dims={"n": (1, 8)}, bounds=BOUND), "reference")
    for call in calls:
        expected = run_onnx_runtime(model, {f"input{n}": x for n, x in enumerate(call)})
        if max(map(len, expected)) <= BOUND:
            for actual, wanted in zip(ours(*call), expected, strict=True):
                np.testing.assert_array_equal(actual, wanted, err_msg=str(call), strict=True)
