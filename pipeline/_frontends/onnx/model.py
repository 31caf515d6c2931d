"""Reading an ONNX file: its inputs, its opsets and its tensors."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper, numpy_helper

from pipeline._frontends.common.shapes import ANONYMOUS
from pipeline._frontends.onnx.external import nested_messages, read_external, reading
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array, DType, type_name


@dataclass(frozen=True)
class GraphInput:
    name: str
    dtype: DType
    # None where not even the rank is declared.
    dimensions: list[int | str] | None


@dataclass(frozen=True)
class OnnxModel:
    proto: onnx.ModelProto
    inputs: list[GraphInput]
    opsets: dict[str, int]
    # None for a model that came from memory.
    path: Path | None

    def read_tensor(self, tensor: onnx.TensorProto) -> Array:
        dtype_from_onnx(tensor.data_type)
        with reading(tensor):
            if external_data_helper.uses_external_data(tensor):
                data = read_external(tensor, self.path)
                tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
            return numpy_helper.to_array(tensor)


def read_model(source: Path | onnx.ModelProto) -> OnnxModel:
    name = str(source) if isinstance(source, Path) else "the ModelProto"
    try:
        proto = (
            onnx.load(source, "protobuf", load_external_data=False) if isinstance(source, Path) else source
        )
    except DecodeError:
        raise ModelError(f"{name} is not an ONNX model, or is truncated") from None
    if not proto.graph.output or not proto.opset_import:
        raise ModelError(f"{name} is not an ONNX model, or is truncated: it has no outputs or no opset")
    if next(_raw_strings(proto), None):
        proto = _with_readable_strings(proto)
    opsets = read_opsets(proto)
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        raise CompileError(
            f"{name} uses opset {opsets['']}, but the installed onnx ends at {newest}: upgrade it"
        )
    # Old exporters list every weight as an input too.
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [_read_input(port) for port in proto.graph.input if port.name not in weights]
    return OnnxModel(proto, inputs, opsets, source if isinstance(source, Path) else None)


def _raw_strings(model: onnx.ModelProto) -> Iterator[tuple[Message, str]]:
    """The fields in which protobuf gives a string as bytes, because it is not UTF-8."""
    for message, fields in nested_messages(model):
        for field, value in fields:
            texts = [value] if isinstance(value, str | bytes) else value
            if field.type == field.TYPE_STRING and bytes in map(type, texts):
                yield message, field.name


def _with_readable_strings(original: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with bytes that are not UTF-8 as escapes, such as `\\xff`, so distinct names stay distinct."""

    def readable(text: str | bytes) -> str:
        return text if isinstance(text, str) else text.decode(errors="backslashreplace")

    proto = copy.deepcopy(original)
    for message, name in _raw_strings(proto):
        if isinstance(value := getattr(message, name), bytes):
            setattr(message, name, readable(value))
        else:
            value[:] = list(map(readable, value))
    return proto


def read_opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in owner.opset_import}


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def dtype_from_onnx(code: int) -> DType:
    if code == onnx.TensorProto.UNDEFINED or code not in onnx.TensorProto.DataType.values():
        raise ModelError(f"{code} is not one of ONNX's element types")
    if code == onnx.TensorProto.STRING:
        raise CompileError("strings are not supported")
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    type_name(dtype)
    return dtype


def _read_input(declared: onnx.ValueInfoProto) -> GraphInput:
    if not declared.type.HasField("tensor_type"):
        raise CompileError(f"the input '{declared.name}' is not a tensor, which is not supported")
    dtype = dtype_from_onnx(declared.type.tensor_type.elem_type)
    return GraphInput(declared.name, dtype, dimensions_of(declared.type))


def dimensions_of(type_: onnx.TypeProto | None) -> list[int | str] | None:
    """A tensor type's sizes, or their names. None where not even the rank is known."""
    if type_ is None or not type_.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or ANONYMOUS
        for dim in type_.tensor_type.shape.dim
    ]
