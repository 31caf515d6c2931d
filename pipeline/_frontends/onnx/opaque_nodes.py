"""A node that has no lowering, as an opaque op of the types that inference or the model gives its outputs."""

from collections.abc import Mapping, Sequence

import onnx

from pipeline._frontends.common.shapes import ANONYMOUS
from pipeline._frontends.onnx.graphs import qualified
from pipeline._frontends.onnx.model import dimensions_of, domain_of, dtype_from_onnx
from pipeline._frontends.onnx.node import Node, Value, ranged_sizes, static_shape
from pipeline._tensor_ops.opaque import ResultType, admits, opaque
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.opaque import opaque_name

Types = Mapping[str, onnx.TypeProto]


def source_name(proto: onnx.NodeProto) -> str:
    return f"{domain_of(proto) or 'onnx'}.{proto.op_type}"


def unsupported(proto: onnx.NodeProto, cause: str = "") -> CompileError:
    return CompileError(f"the op {qualified(proto)} is not supported{cause}")


def named_sizes(names: Sequence[str], values: Sequence[Value], declared: Types) -> dict[str, int]:
    """The sizes that these values give to the model's names for dimensions."""
    found: dict[str, int] = {}
    for name, value in zip(names, values, strict=True):
        dimensions = dimensions_of(declared.get(name)) or []
        if isinstance(value, Tensor) and len(dimensions) == value.rank:
            pairs = zip(dimensions, value.shape, strict=True)
            found |= {key: size for key, size in pairs if isinstance(key, str) and key != ANONYMOUS}
    return found | ranged_sizes(values)


def result_type(name: str, inferred: Types, declared: Types, sizes: Mapping[str, int]) -> ResultType | None:
    for type_ in filter(None, (inferred.get(name), declared.get(name))):
        if type_.tensor_type.elem_type and (shape := static_shape(type_, sizes)) is not None:
            return shape, dtype_from_onnx(type_.tensor_type.elem_type)
    return None


def leave_opaque(proto: onnx.NodeProto, node: Node, declared: Types, sizes: Mapping[str, int]) -> list[Value]:
    if not admits(opaque_name(source_name(proto))):
        raise unsupported(proto)
    operands = [x for x in node.inputs if isinstance(x, Tensor | None)]
    if len(operands) < len(node.inputs) or any(x.HasField("g") or x.graphs for x in proto.attribute):
        raise unsupported(proto, ", and a plugin can take no op that has a subgraph or reads a sequence")
    results = []
    for name in filter(None, proto.output):
        if (type_ := result_type(name, node.inferred, declared, sizes)) is None:
            raise unsupported(
                proto,
                f". For a plugin to take it, declare the type and the shape of '{name}' in the graph's "
                "value_info, with onnx.helper.make_tensor_value_info. Each size must be a number, or the "
                "name of an input's dimension",
            )
        results.append(type_)
    absent = [position for position, name in enumerate(proto.output) if not name]
    attributes = {**node.attributes, "absent_results": absent or None}
    tensors = iter(opaque(source_name(proto), operands, attributes, results))
    return [next(tensors) if name else None for name in proto.output]
