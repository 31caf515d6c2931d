"""A chain of linears with random weights, in ONNX and in numpy."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH = 128


def random_weights(count=4):
    random = np.random.default_rng(0)
    return {f"block.{n}": random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype("f4") for n in range(count)}


def random_inputs(count, seed=1, rows=4):
    return list(np.random.default_rng(seed).normal(size=(count, rows, WIDTH)).astype("f4"))


def in_numpy(weights, x):
    for matrix in weights.values():
        x = x + np.tanh(x @ matrix)
    return x


def in_onnx(weights, rows=4):
    nodes, x = [], "x"
    for name in weights:
        nodes += [
            helper.make_node("MatMul", [x, f"{name}.weight"], [f"{name}.product"], name),
            helper.make_node("Tanh", [f"{name}.product"], [f"{name}.step"]),
            helper.make_node("Add", [x, f"{name}.step"], [x := f"{name}.sum"]),
        ]
    nodes[-1].output[0] = "y"
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, WIDTH])] for name in "xy"]
    constants = [numpy_helper.from_array(matrix, f"{name}.weight") for name, matrix in weights.items()]
    graph = helper.make_graph(nodes, "chain", *ports, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
