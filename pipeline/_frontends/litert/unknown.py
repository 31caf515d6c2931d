"""An op without a lowering stays opaque, as `litert.NAME`, if a plugin may take it."""

import re
import struct
from dataclasses import replace
from typing import Any

from flatbuffers import flexbuffers
from torch_mlir import ir

from pipeline._frontends.litert.file import Operator
from pipeline._frontends.litert.node import Lowering, Node, Port
from pipeline._frontends.litert.tensors import listed, text
from pipeline._tensor_ops.opaque import admits, is_claimed, opaque
from pipeline._tensor_ops.scalar import is_unsigned
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError
from pipeline_ir.dtypes import type_name
from pipeline_ir.quantization import STORAGE_TYPES, Quantization
from pipeline_ir.sizes import padded_shape


def lowering_of_unknown(node: Node, *, has_float_form: bool) -> Lowering:
    if admits(f"litert.{node.op}"):
        return as_opaque
    if node.is_custom:
        raise CompileError(f"the custom op {node.op} is not supported")
    raise CompileError(f"the op {node.op} is not supported" + " on quantized tensors" * has_float_form)


def reason_for(operator: Operator, error: CompileError) -> CompileError:
    """Many Flex ops fail for their types, such as lists and strings, which is not what must change."""
    if not operator.op.startswith("Flex") or is_claimed(f"litert.{operator.op}"):
        return error
    return CompileError(
        f"it runs {operator.op.removeprefix('Flex')} in TensorFlow, which is not supported. "
        "Convert the model without SELECT_TF_OPS"
    )


def as_claimed(operator: Operator) -> Operator | None:
    """A composite that a plugin names, as a custom op of that name."""
    if operator.is_custom or operator.op != "STABLEHLO_COMPOSITE":
        return None
    name, attributes = text(operator.options.name), bytes(listed(operator.options.compositeAttributes))
    custom = replace(operator, op=name, is_custom=True, options=attributes, callees=())
    return custom if is_claimed(f"litert.{name}") else None


def flex_map(data: bytes) -> dict[str, Any] | None:
    """A custom op's options, if they are a FlexBuffers map. They may be any bytes."""
    try:
        root = flexbuffers.GetRoot(data)
        return root.Value if root.IsMap else None
    except (struct.error, LookupError, RecursionError, TypeError, ValueError):
        return None


def as_opaque(node: Node) -> list[Tensor]:
    if node.is_custom:
        attributes = flex_map(node.options) or {"options": node.options or None}
    else:
        fields = vars(node.options) if node.options else {}
        attributes = {re.sub("(?=[A-Z])", "_", name).lower(): value for name, value in fields.items()}
    operands = [x for x in node.operands if x]
    results = [(_result_shape(node, port), port.dtype) for port in node.outputs]
    ports = [port for port in (*node.inputs, *node.outputs) if port]
    shapes = [*(x.shape for x in operands), *(shape for shape, _ in results)]
    return opaque(f"litert.{node.op}", operands, attributes, results, list(map(_quant_type, ports, shapes)))


def _quant_type(port: Port, shape: Shape) -> ir.Type | None:
    """No quant type holds the int64 bias of a 16×8 layer."""
    if (scales := port.quantization) is None or (storage := type_name(port.dtype)) not in STORAGE_TYPES:
        return None
    grid = [-1 if axis == scales.axis else 1 for axis in range(len(shape))]
    scale, zero = (x if scales.block else x.reshape(grid) for x in (scales.scale, scales.zero))
    q = Quantization.make(storage, scale, zero, signed=not is_unsigned(port.dtype))
    return q.tensor_type(padded_shape(shape)).element_type


def _result_shape(node: Node, result: Port) -> Shape:
    """As the file declares it. A dynamic size is that of the operands which have one on the same axis."""
    pairs = [(port.shape, x.shape) for port, x in zip(node.inputs, node.operands, strict=True) if port and x]
    for declared, shape in pairs:
        if any(size not in (None, own) for size, own in zip(declared, shape, strict=False)):
            raise CompileError(
                f"its shapes are known only for an operand of {list(declared)}, not {list(shape)}"
            )
    sizes = []
    for axis, size in enumerate(result.shape):
        dynamic = {
            shape[axis] for declared, shape in pairs if declared[axis : axis + 1] == (None,) and shape[axis:]
        }
        if size is None and len(dynamic) != 1:
            raise CompileError(f"the file does not give the size of '{result.name}' along axis {axis}")
        sizes.append(dynamic.pop() if size is None else size)
    return tuple(sizes)
