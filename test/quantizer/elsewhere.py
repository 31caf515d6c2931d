"""Small float models in ONNX, what ONNX Runtime's quantizers make of them, and ways to spoil a layer."""

import copy
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization


class _Builder:
    def __init__(self):
        self.nodes, self.constants, self.random = [], [], np.random.default_rng(0)

    def constant(self, name, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array, "f4"), name))
        return name

    def node(self, op, name, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"{name}.out"], name, **attributes))
        return f"{name}.out"

    def weights(self, name, shape, depth):
        return self.constant(f"{name}.weight", self.random.normal(0, (2 / depth) ** 0.5, shape))

    def bias(self, name, size):
        return self.constant(f"{name}.bias", self.random.normal(0, 0.1, size))

    def linear(self, name, x, depth, width):
        product = self.node("MatMul", name, x, self.weights(name, (depth, width), depth))
        return self.node("Add", f"{name}.add", product, self.bias(name, width))

    def conv(self, name, x, channels, outputs):
        weights = self.weights(name, (outputs, channels, 3, 3), 9 * channels)
        return self.node("Conv", name, x, weights, self.bias(name, outputs), pads=[1] * 4)

    def model(self, shape, output_shape):
        self.nodes[-1].output[0] = "y"
        ports = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes)]
            for name, sizes in (("x", shape), ("y", output_shape))
        ]
        graph = helper.make_graph(self.nodes, "model", *ports, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def perceptron(rows=8):
    """The layers fc0, fc1 and fc2, of one shape."""
    builder, x = _Builder(), "x"
    for name in ("fc0", "fc1"):
        x = builder.node("Relu", f"{name}.relu", builder.linear(name, x, 32, 32))
    builder.linear("fc2", x, 32, 32)
    return builder.model([rows, 32], [rows, 32])


def residual_network():
    """The layers stem, block0.conv0, block0.conv1, block1.conv0, block1.conv1 and head."""
    builder = _Builder()
    x = builder.node("Relu", "stem.relu", builder.conv("stem", "x", 3, 8))
    for block in ("block0", "block1"):
        inner = builder.node("Relu", f"{block}.inner", builder.conv(f"{block}.conv0", x, 8, 8))
        total = builder.node("Add", f"{block}.add", x, builder.conv(f"{block}.conv1", inner, 8, 8))
        x = builder.node("Relu", f"{block}.relu", total)
    flat = builder.node("Flatten", "flat", builder.node("GlobalAveragePool", "pool", x))
    builder.node(
        "Gemm", "head", flat, builder.weights("head", (10, 8), 8), builder.bias("head", 10), transB=1
    )
    return builder.model([1, 3, 8, 8], [1, 10])


def samples_for(model, count=4, seed=1):
    shape = [size.dim_value or 3 for size in model.graph.input[0].type.tensor_type.shape.dim]
    return list(np.random.default_rng(seed).normal(size=(count, *shape)).astype("f4"))


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(({"x": sample} for sample in self.samples), None)


def quantized(model, form):
    """`form` is "qdq", "operators", "dynamic" or "nbits"."""
    model = copy.deepcopy(model)
    logging.disable(logging.WARNING)
    try:
        return _in_blocks(model) if form == "nbits" else _in_eight_bits(model, form)
    finally:
        logging.disable(logging.NOTSET)


def _in_blocks(model):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=16)
    quantizer.process()
    return quantizer.model.model


def _in_eight_bits(model, form):
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        if form == "dynamic":
            quantization.quantize_dynamic(source, result, weight_type=quantization.QuantType.QUInt8)
        else:
            style = quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator
            reader, unsigned = _Reader(samples_for(model, 16)), quantization.QuantType.QUInt8
            quantization.quantize_static(source, result, reader, style, activation_type=unsigned)
        return onnx.load(result)


def shuffled(array):
    return np.random.default_rng(2).permutation(array.ravel()).reshape(array.shape)


def spoiled(model, names, change):
    """A copy in which the constant with one of these names is changed."""
    model = copy.deepcopy(model)
    (constant,) = (constant for constant in model.graph.initializer if constant.name in names)
    array = numpy_helper.to_array(constant)
    constant.CopyFrom(numpy_helper.from_array(np.asarray(change(array), array.dtype), constant.name))
    return model


def with_bad_codes(model, layer):
    return spoiled(model, [f"{layer}.weight_quantized", f"{layer}.weight_Q4"], shuffled)


def with_bad_scales(model, layer):
    return spoiled(model, [f"{layer}.weight_scale", f"{layer}.weight_scales"], lambda scales: scales / 2)


def with_narrow_range(model, name):
    """That of the result of a layer or a block. A quantizer may fold the relu into the sum before it."""
    return spoiled(model, [f"{name}.relu.out_scale", f"{name}.add.out_scale"], lambda scale: scale / 8)


def without_names(model):
    """As after an export by another tool."""
    model = copy.deepcopy(model)
    for number, node in enumerate(model.graph.node):
        node.name = f"node_{number}"
    return model
