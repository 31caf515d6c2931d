"""Runs a model on ONNX Runtime's CPU provider, with graph optimisation and its other shortcuts off."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

from pipeline._frontends.onnx.external import data_file, external_tensors
from pipeline._frontends.onnx.graphs import subgraphs
from pipeline._tools.verify.framework import NoAnswerError
from pipeline_ir.dtypes import Array
from pipeline_ir.locations import file_name

# ONNX Runtime's errors have no base class of their own.
_FAILURES: tuple[type[Exception], ...] = (
    *(kind for kind in vars(bindings).values() if isinstance(kind, type) and issubclass(kind, Exception)),
    *(RuntimeError, ValueError),
)
_FATAL_ONLY = 4
# For each integer product, the positions of its weights and their zero points, and of its input's zero point.
_INTEGER_PRODUCTS: dict[str, tuple[dict[int, int], int | None]] = {
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], ({1: 3}, 2)),
    **dict.fromkeys(["QGemm", "QLinearConv", "QLinearMatMul"], ({3: 5}, 2)),
    "DynamicQuantizeLSTM": ({1: 9, 2: 11}, None),
    "DynamicQuantizeMatMul": ({1: 3}, None),
    "MatMulIntegerToFloat": ({1: 5}, 4),
    "QAttention": ({1: 7}, 6),
}


class OrtSession:
    """`path` is the file that the model came from, if any."""

    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        model, options = copy.deepcopy(model), onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        if folder := _resolve_external_data(model, path):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        # Why its numbers may be wrong, if they may.
        self.doubt = ""
        self._forbid_shortcuts(model.graph, set())
        with _reported():
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with _reported():
            return dict(zip(self.output_types(), self._session.run(None, dict(inputs)), strict=True))

    def output_types(self) -> dict[str, str]:
        return {output.name: output.type for output in self._session.get_outputs()}

    def _forbid_shortcuts(self, graph: onnx.GraphProto, signed: set[str]) -> None:
        signed = signed | {
            tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.INT8
        }
        conversions: list[onnx.NodeProto] = []
        for node in graph.node:
            for subgraph in subgraphs(node):
                self._forbid_shortcuts(subgraph, signed)
            # This only permits the runtime to quantize activations, which would blur the comparison.
            for attribute in (
                attribute for attribute in node.attribute if attribute.name == "accuracy_level"
            ):
                attribute.i = 0
            if node.op_type in _INTEGER_PRODUCTS and signed.intersection(node.input) and _saturates():
                weights, input_zero = _INTEGER_PRODUCTS[node.op_type]
                operands = dict(enumerate(node.input))
                if operands.get(input_zero or -1) in signed or {operands[at] for at in weights} - signed:
                    self.doubt = "on this processor it saturates sums of 8-bit products"
                else:
                    conversions += (
                        conversion for at in weights.items() for conversion in _make_unsigned(node, *at)
                    )
        # ONNX Runtime sorts the nodes itself.
        graph.node.extend(conversions)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        reason = str(error).strip().partition("\n")[0][:400]
        raise NoAnswerError(f"it cannot run the model: {reason}") from None


def _resolve_external_data(model: onnx.ModelProto, path: Path | None) -> str:
    """Checks and resolves the data files, since ONNX Runtime follows no links. Returns their folder."""
    files = [(tensor, data_file(tensor, path).resolve()) for tensor in external_tensors(model)]
    folder = os.path.commonpath([file.parent for _, file in files]) if files else ""
    for tensor, file in files:
        for entry in (entry for entry in tensor.external_data if entry.key == "location"):
            entry.value = file_name(file.relative_to(folder))
    return file_name(folder)


def _make_unsigned(node: onnx.NodeProto, weights: int, zero: int) -> Iterator[onnx.NodeProto]:
    """Adds 128 to int8 weights and their zero point, which leaves the product as it was."""
    node.input.extend([""] * (zero + 1 - len(node.input)))
    for position in (weights, zero):
        old, new = node.input[position], f"{node.output[0]} unsigned {position}"
        half, wide, shifted = (f"{new} {step}" for step in ("half", "wide", "shifted"))
        yield helper.make_node("Constant", [], [half], value=numpy_helper.from_array(np.array(128, np.int32)))
        if old:
            yield helper.make_node("Cast", [old], [wide], to=TensorProto.INT32)
            yield helper.make_node("Add", [wide, half], [shifted])
        yield helper.make_node("Cast", [shifted if old else half], [new], to=TensorProto.UINT8)
        node.input[position] = new


@cache
def _saturates() -> bool:
    """Whether ONNX Runtime saturates uint8 × int8 sums, as it does on an x86 processor without VNNI."""
    operands = {"a": np.full((4, 4), 255, np.uint8), "b": np.full((4, 4), 127, np.int8)}
    nodes = [helper.make_node("MatMulInteger", list(operands), ["y"])]
    graph = helper.make_graph(nodes, "probe", declared(operands), [onnx.ValueInfoProto(name="y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 10)], ir_version=5)
    return not (OrtSession(model, None).run(operands)["y"] == 4 * 255 * 127).all()


def declared(arrays: Mapping[str, Array]) -> list[onnx.ValueInfoProto]:
    """As the inputs of a graph."""
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
