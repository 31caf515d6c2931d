"""A linear as the ONNX models that quantizers write."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.problem import GROUP, X_SCALE, Array, Linear, pack_pairs


def qdq_model(linear: Linear) -> onnx.ModelProto:
    """Scales for each output only, so not for W4."""
    constants = {"w": linear.codes.T.copy(), "scale": linear.scales[:, 0], "bias": linear.bias}
    constants["zero"] = np.zeros(linear.n, np.int8)
    nodes = [helper.make_node("DequantizeLinear", ["w", "scale", "zero"], ["weights"], axis=1)]
    activations = "x"
    if linear.scheme == "w8a8":
        constants |= {"x_scale": np.asarray(X_SCALE), "x_zero": np.asarray(128, np.uint8)}
        nodes.append(helper.make_node("QuantizeLinear", ["x", "x_scale", "x_zero"], ["codes"]))
        nodes.append(helper.make_node("DequantizeLinear", ["codes", "x_scale", "x_zero"], ["rounded"]))
        activations = "rounded"
    nodes.append(helper.make_node("MatMul", [activations, "weights"], ["product"]))
    nodes.append(helper.make_node("Add", ["product", "bias"], ["y"]))
    return _model(linear, nodes, constants)


def nbits_model(linear: Linear, accuracy_level: int = 0) -> onnx.ModelProto:
    """`MatMulNBits` has no scale for a whole output, so W8 repeats it. Level 4 allows int8 activations."""
    codes, scales = linear.blocks()
    unsigned = (codes.astype(np.int16) + 2 ** (linear.bits - 1)).astype(np.uint8)
    node = helper.make_node(
        "MatMulNBits",
        ["x", "w", "scale", "", "", "bias"],
        ["y"],
        domain="com.microsoft",
        K=linear.k,
        N=linear.n,
        bits=linear.bits,
        block_size=GROUP,
        accuracy_level=accuracy_level,
    )
    weights = pack_pairs(unsigned) if linear.bits == 4 else unsigned
    return _model(linear, [node], {"w": weights, "scale": scales, "bias": linear.bias})


def _model(linear: Linear, nodes: list[onnx.NodeProto], constants: dict[str, Array]) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [linear.m, linear.k])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [linear.m, linear.n])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
