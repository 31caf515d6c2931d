"""The ONNX model that torch-mlir's importer has spelled as `torch.operator "onnx.*"` ops.

torch-mlir's own lowerings of these ignore attributes and signs, so the model goes through this front end.
"""

from functools import cache
from typing import Any

import onnx
from onnx import helper, numpy_helper
from torch_mlir import ir

from pipeline._frontends.common.functions import input_names
from pipeline._frontends.mlir.legality import refuse
from pipeline._frontends.mlir.torch_values import constant_value, has_known_type, shape_and_dtype, torch_name
from pipeline_errors import ModelError
from pipeline_ir.build import attributes_of
from pipeline_ir.constants import read_attribute
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import arguments_of, body_of, nested_ops, symbol_name, terminator

_ATTRIBUTE = "torch.onnx."
_OPSET, _OTHER_OPSETS = "torch.onnx_meta.opset_version", "torch.onnx_meta.opset_versions"
_PLUMBING = ("func.func", "func.return", "torch.operator_terminator", "torch.constant.none")
_LITERAL = "torch.vtensor.literal"


def model_of(function: ir.Operation) -> onnx.ModelProto:
    refuse(
        (f"{torch_name(op) or op.name} is not supported in a function of ONNX operators", op.location)
        for op in nested_ops(function)
        if op.name not in (*_PLUMBING, _LITERAL) and not torch_name(op).startswith("onnx.")
    )
    if _OPSET not in function.attributes:
        raise ModelError(f"{describe_location(function.location)}: @{symbol_name(function)} lacks {_OPSET}")
    others = attributes_of(function).get(_OTHER_OPSETS, ())
    opsets = {named.name: named.attr.value for named in others} | {"": function.attributes[_OPSET].value}
    body = body_of(function)
    names = dict(zip(arguments_of(function), input_names(function), strict=True))
    writer = _Writer(names, "com.microsoft" if "com.microsoft" in opsets else "")
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return helper.make_model(writer.graph(body), opset_imports=imports)


class _Writer:
    def __init__(self, names: dict[ir.Value, str], other_domain: str) -> None:
        # The importer does not record an op's domain.
        self._other_domain = other_domain
        self._names = names

    def graph(self, block: ir.Block) -> onnx.GraphProto:
        inputs = list(map(self._declared, block.arguments))
        ops = [op.operation for op in block.operations]
        weights = [
            numpy_helper.from_array(constant_value(op.result), self._name(op.result))
            for op in ops
            if op.name == _LITERAL
        ]
        nodes = [self._node(op) for op in ops if op.name == "torch.operator"]
        # Each output needs a name of its own.
        results = list(terminator(block).operands)
        outputs = list(map(self._declared, results))
        for position, (result, output) in enumerate(zip(results, outputs, strict=True)):
            is_model = block.owner.name == "func.func"
            output.name = f"output{position}" if is_model else f"{output.name}.{position}"
            nodes.append(helper.make_node("Identity", [self._name(result)], [output.name]))
        declared = [self._declared(result) for op in ops for result in op.results if has_known_type(result)]
        return helper.make_graph(nodes, "graph", inputs, outputs, weights, value_info=declared)

    def _name(self, value: ir.Value) -> str:
        if str(value.type) == "!torch.none":
            return ""
        return self._names.setdefault(value, f"%{len(self._names)}")

    def _declared(self, value: ir.Value) -> onnx.ValueInfoProto:
        if not has_known_type(value):
            return helper.make_empty_tensor_value_info(self._name(value))
        shape, dtype = shape_and_dtype(value)
        sizes = [None if size < 0 else size for size in shape]
        return helper.make_tensor_value_info(self._name(value), helper.np_dtype_to_tensor_dtype(dtype), sizes)

    def _node(self, op: ir.Operation) -> onnx.NodeProto:
        op_type = torch_name(op).removeprefix("onnx.")
        attributes = {
            name.removeprefix(_ATTRIBUTE): _python_value(op.attributes[name])
            for name in op.attributes
            if name.startswith(_ATTRIBUTE)
        }
        # The importer orders a node's subgraphs by name.
        subgraphs = ("else_branch", "then_branch") if op_type == "If" else ("body",)
        attributes |= {name: self.graph(x.blocks[0]) for name, x in zip(subgraphs, op.regions, strict=False)}
        inputs, outputs = (list(map(self._name, values)) for values in (op.operands, op.results))
        domain = self._domain(op_type, attributes)
        node = helper.make_node(op_type, inputs, outputs, describe_location(op.location), domain=domain)
        node.attribute.extend(
            helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS if value == [] else None)
            for name, value in attributes.items()
        )
        return node

    def _domain(self, op_type: str, attributes: dict[str, Any]) -> str:
        is_standard = onnx.defs.has(op_type) and set(attributes) <= _standard_attributes(op_type)
        return "" if is_standard or op_type == "SimplifiedLayerNormalization" else self._other_domain


@cache
def _standard_attributes(op_type: str) -> set[str]:
    """Of any version."""
    versions = range(1, onnx.defs.onnx_opset_version() + 1)
    schemas = (onnx.defs.get_schema(op_type, n) for n in versions if onnx.defs.has(op_type, n))
    return {name for schema in schemas for name in schema.attributes}


def _python_value(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.ArrayAttr):
        return list(map(_python_value, attribute))
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
        return attribute.value
    return numpy_helper.from_array(read_attribute(attribute).view(dtype_of(attribute.type.element_type)))
