"""Evaluating nodes whose inputs are all known, which is how shape arithmetic disappears."""

import math

import onnx

from pipeline._frontends.onnx.node import Node, static_shape
from pipeline._tensor_ops.scalar import bits_of
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError

# What exporters compute shapes, masks and positions with. Ops that only move elements fold as they are built.
_FOLDED = (
    *("Abs", "Add", "Cast", "Ceil", "Clip", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Pow"),
    *("Reciprocal", "Round", "Sign", "Sqrt", "Sub"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Where", "Xor"),
    *("CumSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"),
    *("GatherElements", "GatherND", "ScatterElements", "ScatterND", "Tile", "Trilu"),
)
# Larger ones are left to the back end, which knows what is worth storing.
_MOST_ELEMENTS = 1 << 16


def fold(proto: onnx.NodeProto, node: Node) -> tuple[Tensor, ...]:
    # It is slow to import, and many models fold nothing but moves.
    from onnx.reference import ReferenceEvaluator

    feeds = {name: node.known(position) for position, name in enumerate(proto.input) if name}
    inputs = [onnx.ValueInfoProto(name=name) for name in feeds]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
    graph = onnx.helper.make_graph([proto], "node", inputs, outputs)
    try:
        results = iter(ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, feeds))
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"its constant inputs are not valid: {error}") from None
    return tuple(constant(next(results) if name else ()) for name in proto.output)


def can_fold(node: Node) -> bool:
    if node.op_type == "Unique":
        return node[0].array is not None
    if node.op_type not in _FOLDED:
        return False
    inputs = [value for value in node.inputs if isinstance(value, Tensor)]
    if any(tensor.array is None or tensor.size > _MOST_ELEMENTS for tensor in inputs):
        return False
    shape = static_shape(node.inferred.get(node.output_names[0]))
    if shape is None or math.prod(shape) > _MOST_ELEMENTS:
        return False
    # A cast of narrow weights stays an op, so that they stay narrow in memory.
    is_codes = node[0].rank > 1 and node[0].dtype != bool and bits_of(node[0].dtype) <= 16
    return not (node.op_type == "Cast" and is_codes)
