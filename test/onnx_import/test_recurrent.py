"""RNN, GRU and LSTM as loops, against ONNX Runtime."""

import numpy as np
import pytest

import pipeline
from onnx_import.graphs import Graph, assert_matches, codes, floats, loaded_on, quantized_products, scales
from support.marks import repeats

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DIMS = {"steps": (1, 9), "batch": (1, 3)}
LAYERS = {
    "a plain LSTM": ("LSTM", {}),
    "an LSTM both ways": ("LSTM", {"direction": "bidirectional", "clip": 0.8}),
    "coupled gates": ("LSTM", {"direction": "reverse", "input_forget": 1}),
    "a GRU": ("GRU", {"direction": "bidirectional"}),
    "a GRU that resets last": ("GRU", {"direction": "reverse", "linear_before_reset": 1}),
    "an activation for each way": ("RNN", {"direction": "bidirectional", "activations": ["Tanh", "Relu"]}),
}


def layer(op, attributes, *, has_lengths):
    """The model, and a function from the sizes to its inputs."""
    g, ways, width = Graph(), 1 + (attributes.get("direction") == "bidirectional"), 4 * GATES[op]
    x = g.input(floats(1, 1, 5), "x", ["steps", "batch", 5])
    lengths = g.input(np.int32([1]), "lengths", ["batch"]) if has_lengths else None
    states = [g.input(floats(ways, 1, 4), name, [ways, "batch", 4]) for name in "hc"[: 1 + (op == "LSTM")]]
    weights = floats(ways, width, 5) / 2, floats(ways, width, 4) / 2, floats(ways, 2 * width)
    operands = x, *weights, lengths, *states, *([floats(ways, 12)] if op == "LSTM" else [])
    model = g.model(*g.node(op, *operands, outputs=1 + len(states), hidden_size=4, **attributes))

    def feeds(steps, batch):
        given = {"lengths": np.int32([steps - 1, steps, 0][:batch])} if has_lengths else {}
        return {"x": floats(steps, batch, 5), **given, **{name: floats(ways, batch, 4) for name in states}}

    return model, feeds


@pytest.mark.parametrize("device", repeats(["vulkan", "reference"], quick=["vulkan"]))
@pytest.mark.parametrize("has_lengths", repeats([True, False], quick=[True]))
@pytest.mark.parametrize("name", repeats(list(LAYERS), quick=["an LSTM both ways"]))
def test_a_layer_takes_a_range_of_lengths_and_batches(name, has_lengths, device, driver):
    model, feeds = layer(*LAYERS[name], has_lengths=has_lengths)
    with loaded_on(device, model, dims=DIMS) as loaded:
        for sizes in ((9, 3), (1, 2), (4, 1), (5, 3)):
            assert_matches(loaded, model, **feeds(*sizes))


def test_the_ir_does_not_grow_with_the_length_and_one_step_needs_no_loop():
    model, _ = layer("LSTM", {}, has_lengths=False)
    one, few, many = (
        str(pipeline.lower(model, "imported", dims={"steps": steps, "batch": 1})) for steps in (1, 16, 10_000)
    )
    assert "scf.for" not in one
    assert few.count("scf.for") == 1
    assert few.count("\n") == many.count("\n")


def dynamically_quantized(g, x):
    weights = codes(np.int8, 2, 32, 64) // 2, codes(np.int8, 2, 16, 64) // 2, floats(2, 128), *[None] * 4
    parameters = scales(2) / 20, np.int8([3, -2]), scales(2, 64) / 20, np.zeros((2, 64), np.int8)
    attributes = {"hidden_size": 16, "direction": "bidirectional"}
    return g.microsoft("DynamicQuantizeLSTM", x, *weights, *parameters, **attributes)


def with_dequantized_weights(op):
    def define(g, x):
        width = 16 * GATES[op]
        weights = (g.DequantizeLinear(codes(np.int8, 2, width, k), scales(width) / 20) for k in (32, 16))
        return g.node(op, x, *weights, hidden_size=16, direction="bidirectional")

    return define


# Each with the number of its linears.
QUANTIZED = {
    "dynamic": (dynamically_quantized, 2),
    "LSTM": (with_dequantized_weights("LSTM"), 2),
    "GRU": (with_dequantized_weights("GRU"), 3),
}


@pytest.mark.parametrize("name", repeats(list(QUANTIZED), quick=[]))
def test_weights_stay_quantized(name, driver):
    g, (define, linears) = Graph(), QUANTIZED[name]
    model = g.model(define(g, g.input(floats(1, 2, 32), "x", ["steps", 2, 32])))
    artifact = pipeline.compile(model, dims={"steps": (1, 8)}, disable=["merge-steps"])
    assert quantized_products(artifact) >= linears
    with loaded_on("vulkan", model, dims={"steps": (1, 8)}) as loaded:
        assert_matches(loaded, model, x=floats(5, 2, 32))


def test_weights_of_the_wrong_shape_are_refused():
    g = Graph()
    y = g.LSTM(g.input(floats(3, 1, 5)), floats(1, 16, 5), floats(1, 16, 4), direction="bidirectional")
    with pytest.raises(pipeline.ModelError, match=r"must have the shape \(2, 16, 5\)"):
        pipeline.lower(g.model(y), "imported")
