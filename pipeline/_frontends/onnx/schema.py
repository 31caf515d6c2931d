"""What ONNX's own definitions say of a node: whether it is valid, its results' types, and its expansion."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pipeline._frontends.onnx.microsoft import check_attribute
from pipeline._frontends.onnx.model import domain_of
from pipeline._frontends.onnx.node import Value, static_shape
from pipeline._tensor_ops.tensor import Tensor, check_size
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import Size, size_text

# Before this one, broadcasting was an attribute and followed other rules.
_OLDEST_OPSET = 7
# Inference reads operands that hold a size for each axis, or for each part of a split.
_MOST_ELEMENTS_READ = 1024
# Runtimes take what inference does not: vectors of one element for Range, and a signal of rank 2 for STFT.
_NOT_INFERRED = ("Range", "STFT")


def find_schema(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_of(proto)
    if domain not in opsets:
        raise ModelError(f"the model imports no opset of the domain '{domain}'")
    if not onnx.defs.has(proto.op_type, opsets[domain], domain):
        return None
    schema = onnx.defs.get_schema(proto.op_type, opsets[domain], domain)
    is_old = not domain and opsets[domain] < _OLDEST_OPSET
    if is_old and onnx.defs.get_schema(proto.op_type, _OLDEST_OPSET).since_version != schema.since_version:
        raise CompileError(
            f"{proto.op_type} before opset {_OLDEST_OPSET} is not supported: use onnx.version_converter"
        )
    return schema


class Inference:
    """ONNX's type inference, node by node. Layers repeat, so results are cached by all but the names."""

    def __init__(self) -> None:
        self._answers: dict[object, list[onnx.TypeProto | None]] = {}

    def infer(
        self,
        schema: onnx.defs.OpSchema,
        proto: onnx.NodeProto,
        inputs: Sequence[Value],
        opsets: Mapping[str, int],
    ) -> dict[str, onnx.TypeProto]:
        """Checks the node too. Subgraphs, sequences and optionals are left to their lowerings."""
        for attribute in proto.attribute:
            if attribute.name in schema.attributes:
                check_attribute(attribute, schema.attributes[attribute.name].type.name)
        named = {name: value for name, value in zip(proto.input, inputs, strict=True) if name}
        tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
        has_subgraph = any(attribute.HasField("g") for attribute in proto.attribute)
        if len(tensors) < len(named) or has_subgraph or schema.deprecated or proto.op_type in _NOT_INFERRED:
            return {}
        data = {name: array for name, x in tensors.items() if (array := _data_to_read(x)) is not None}
        question = (
            (proto.domain, proto.op_type, *opsets.items(), *map(bool, proto.output)),
            tuple(blake2b(attribute.SerializeToString()).digest() for attribute in proto.attribute),
            *(name and (tensors[name].dtype, *_shape_of(tensors[name])) for name in proto.input),
            *(data[name].tobytes() if name in data else None for name in proto.input),
        )
        if question not in self._answers:
            types = _infer(schema, proto, tensors, data, opsets)
            for type_ in types.values():
                check_size(static_shape(type_) or ())
            self._answers[question] = [types.get(name) for name in proto.output]
        return {
            name: x for name, x in zip(proto.output, self._answers[question], strict=True) if x is not None
        }


def _data_to_read(tensor: Tensor) -> Array | None:
    if tensor.array is None or tensor.rank > 1 or tensor.size > _MOST_ELEMENTS_READ:
        return None
    # No lowering needs a shape that int32 operands decide, and inference rejects a Pad's.
    return None if tensor.dtype == np.int32 else tensor.array


def _infer(
    schema: onnx.defs.OpSchema,
    proto: onnx.NodeProto,
    tensors: Mapping[str, Tensor],
    data: Mapping[str, Array],
    opsets: Mapping[str, int],
) -> dict[str, onnx.TypeProto]:
    types = {name: _type_of(tensor) for name, tensor in tensors.items()}
    values = {name: numpy_helper.from_array(array, name) for name, array in data.items()}
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    try:
        return onnx.shape_inference.infer_node_outputs(schema, proto, types, values, opset_imports=imports)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise ModelError(str(error).splitlines()[0].rpartition("Error] ")[2]) from None


def find_function(
    schema: onnx.defs.OpSchema, proto: onnx.NodeProto, inputs: Sequence[Value], opset: int
) -> onnx.FunctionProto | None:
    """The body by which the standard defines the op in simpler ones."""
    if versions := schema.context_dependent_function_opset_versions:
        types = [_type_of(value).SerializeToString() for value in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                _nearest(versions, opset), proto.SerializeToString(), types
            )
        except ValueError as error:
            raise ModelError(str(error)) from None
    elif versions := schema.function_opset_versions:
        body = schema.get_function_with_opset_version(_nearest(versions, opset))
    else:
        return None
    function = onnx.FunctionProto.FromString(body)
    function.attribute_proto.extend(
        attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.type
    )
    return function if function.node else None


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(value: Value) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return onnx.TypeProto() if value is None else helper.make_sequence_type_proto(onnx.TypeProto())
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), _shape_of(value))


def _shape_of(tensor: Tensor) -> list[int | str]:
    return [size_text(size) if isinstance(size, Size) else size for size in tensor.shape]
