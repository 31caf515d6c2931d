"""A float `Network` in each of LiteRT's schemes, as `ai-edge-quantizer` writes them."""

from dataclasses import replace
from functools import partial

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import Quantizer
from ai_edge_quantizer.qtyping import QuantGranularity as Granularity

_LINEARS = ["EMBEDDING_LOOKUP", "FULLY_CONNECTED"]
# These have no kernel for uint8.
_SIGNED_OPS = [
    getattr(schema.BuiltinOperator, name) for name in ("BATCH_MATMUL", "RSQRT", "SQUARED_DIFFERENCE")
]


def unpacked(model):
    """The schema's objects, with the larger weights that the quantizer puts behind the flatbuffer."""
    file = schema.ModelT.InitFromPackedBuf(model)
    file.buffers = [
        schema.BufferT(np.frombuffer(model, np.uint8, buffer.size, buffer.offset)) if buffer.size else buffer
        for buffer in file.buffers
    ]
    return file


def packed(file):
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _quantized(method, network, *settings, ops=("*",), **keywords):
    """An op that cannot take the scheme stays in float."""
    quantizer = Quantizer(bytearray(network.model))
    for op in ops:
        getattr(quantizer, method)(".*", op, *settings, **keywords)
    data = {"serving_default": [network.inputs]}
    ranges = quantizer.calibrate(data, num_threads=1) if quantizer.need_calibration else None
    model = bytes(quantizer.quantize(ranges, enable_progress_report=False).quantized_model)
    file = unpacked(model)
    ports = [file.subgraphs[0].tensors[index] for index in file.subgraphs[0].inputs]
    inputs = {
        name: _as_taken(array, port)
        for (name, array), port in zip(network.inputs.items(), ports, strict=True)
    }
    return replace(network, model=model, inputs=inputs)


def _as_taken(array, port):
    dtype = {schema.TensorType.INT8: np.int8, schema.TensorType.INT16: np.int16}.get(port.type)
    if dtype is None:
        return array
    steps = np.round(array / port.quantization.scale + port.quantization.zeroPoint)
    return steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _static(activations, weights, granularity=Granularity.CHANNELWISE):
    return lambda network: _quantized("add_static_config", network, activations, weights, granularity)


def _dynamic(bits, granularity=Granularity.CHANNELWISE, ops=("*",)):
    return lambda network: _quantized("add_dynamic_config", network, bits, granularity, ops=ops)


def _weight_only(bits, **keywords):
    return partial(_quantized, "add_weight_only_config", num_bits=bits, **keywords)


def _unsigned(network):
    """The quantizer has no uint8 weights, so this adds 128 to each code and zero point of an int8 model."""
    network = _static(8, 8, Granularity.TENSORWISE)(network)
    file = unpacked(network.model)
    graph, operators = file.subgraphs[0], []
    file.operatorCodes.append(
        schema.OperatorCodeT(schema.BuiltinOperator.QUANTIZE, None, 1, schema.BuiltinOperator.QUANTIZE)
    )
    signed = {
        index: tensor for index, tensor in enumerate(graph.tensors) if tensor.type == schema.TensorType.INT8
    }
    for index, tensor in signed.items():
        scale, zero = tensor.quantization.scale, tensor.quantization.zeroPoint
        quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=zero + 128)
        graph.tensors[index] = schema.TensorT(
            tensor.shape, schema.TensorType.UINT8, tensor.buffer, tensor.name, quantization
        )
        if (buffer := file.buffers[tensor.buffer]).data is not None:
            buffer.data = buffer.data ^ 0x80

    def signed_twin(index):
        tensor = signed[index]
        graph.tensors.append(
            schema.TensorT(tensor.shape, tensor.type, 0, tensor.name + b"_int8", tensor.quantization)
        )
        return len(graph.tensors) - 1

    def conversions(sources, results):
        return [
            schema.OperatorT(len(file.operatorCodes) - 1, [a], [b])
            for a, b in zip(sources, results, strict=True)
        ]

    for operator in graph.operators:
        inputs, outputs = operator.inputs, operator.outputs
        if file.operatorCodes[operator.opcodeIndex].builtinCode in _SIGNED_OPS and outputs[0] in signed:
            operator.inputs, operator.outputs = [*map(signed_twin, inputs)], [*map(signed_twin, outputs)]
            operators += [
                *conversions(inputs, operator.inputs),
                operator,
                *conversions(operator.outputs, outputs),
            ]
        else:
            operators.append(operator)
    graph.operators = operators
    inputs = {
        name: x.view(np.uint8) ^ 0x80 if x.dtype == np.int8 else x for name, x in network.inputs.items()
    }
    return replace(network, model=packed(file), inputs=inputs)


SCHEMES = {
    "float": lambda network: network,
    "f16": _weight_only(16, algorithm_key="float_casting"),
    "weight_only_int8": _weight_only(8),
    "weight_only_int4": _weight_only(4),
    "dynamic_int8": _dynamic(8),
    "dynamic_int4": _dynamic(4),
    # The quantizer gives these two to more ops, whose kernels then read past the scales or the weights.
    "dynamic_int8_per_tensor": _dynamic(
        8, Granularity.TENSORWISE, [*_LINEARS, "CONV_2D", "CONV_2D_TRANSPOSE"]
    ),
    "dynamic_int2": _dynamic(2, ops=_LINEARS),
    "blockwise_int4": _dynamic(4, Granularity.BLOCKWISE_32),
    "int8": _static(8, 8),
    "int8_per_tensor": _static(8, 8, Granularity.TENSORWISE),
    "uint8": _unsigned,
    "int4": _static(8, 4),
    "16x8": _static(16, 8),
    "16x4": _static(16, 4),
}
