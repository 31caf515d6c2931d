"""What ONNX Runtime's CPU provider makes of a model, with graph optimisation off."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

from pipeline._frontends.onnx.model import read_model
from pipeline._tools.verify.framework import Answer, NoAnswerError
from pipeline_ir.dtypes import Array
from pipeline_ir.locations import file_name

# Its errors have no base class of their own.
_FAILURES: tuple[type[Exception], ...] = (
    *(each for each in vars(bindings).values() if isinstance(each, type) and issubclass(each, Exception)),
    *(RuntimeError, ValueError),
)
_FATAL_ONLY = 4
_INTEGER_PRODUCTS = (
    *("ConvInteger", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"),
    *("QAttention", "QGemm", "QLinearConv", "QLinearMatMul"),
)


def run(path: Path, inputs: Mapping[str, Array]) -> Answer:
    model = read_model(path).proto
    # This only permits the runtime to quantize activations, which would blur the comparison.
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    try:
        outputs = _run(model, inputs, path.parent)
    except _FAILURES as error:
        reason = str(error).strip().partition("\n")[0][:400]
        raise NoAnswerError(f"it cannot run the model: {reason}") from None
    if _has_signed_weights(model) and _saturates():
        return Answer(outputs, doubt="on this processor it saturates sums of uint8 × int8 products")
    return Answer(outputs)


def _run(model: onnx.ModelProto, inputs: Mapping[str, Array], folder: Path) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", file_name(folder)
    )
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )
    return list(session.run(None, dict(inputs)))


def _has_signed_weights(model: onnx.ModelProto) -> bool:
    signed = {each.name for each in model.graph.initializer if each.data_type == onnx.TensorProto.INT8}
    return any(
        each.op_type in _INTEGER_PRODUCTS and signed.intersection(each.input) for each in model.graph.node
    )


def _saturates() -> bool:
    """As it does on an x86 processor without VNNI."""
    a, b = np.full((4, 4), 255, np.uint8), np.full((4, 4), 127, np.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b"], ["y"])],
        "probe",
        [],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(a, "a"), numpy_helper.from_array(b, "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 10)], ir_version=5)
    return not np.array_equal(_run(model, {}, Path())[0], a.astype(np.int32) @ b)
