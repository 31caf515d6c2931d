"""Shape arithmetic on sizes that have ranges. What does not fold here is left to the device."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pipeline._frontends.common.size_arithmetic import folded, known_sizes, quotient, where
from pipeline._frontends.onnx.node import Node
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir import sizes
from pipeline_ir.sizes.sets import comparison_flag

# A truth value is a formula that is 0 or 1.
_RELATIONS = {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Abs", "Add", "Mul", "Neg", "Sub")},
    "And": sizes.minimum,
    "Cast": lambda size: size,
    "Div": quotient,
    **{name: partial(comparison_flag, relation) for name, relation in _RELATIONS.items()},
    "Max": sizes.maximum,
    "Min": sizes.minimum,
    "Mod": operator.mod,
    "Not": lambda x: 1 - x,
    "Or": sizes.maximum,
    "Where": where,
}
_REDUCTIONS = {
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
    "ReduceMax": sizes.maximum,
    "ReduceMin": sizes.minimum,
}


def fold_sizes(node: Node) -> Tensor | None:
    inputs = [value for value in node.inputs if isinstance(value, Tensor)]
    if node.op_type not in _ELEMENTWISE | _REDUCTIONS or all(x.array is not None for x in inputs):
        return None
    if node.get("fmod") or node.get("noop_with_empty_axes") or not (known := known_sizes(inputs, node.dtype)):
        return None
    if node.op_type in _ELEMENTWISE:
        tests_for_zero = node.op_type == "Cast" and node.dtype == np.bool_
        function = partial(comparison_flag, "ne", 0) if tests_for_zero else _ELEMENTWISE[node.op_type]
        return folded(function, inputs, node.dtype)
    if known[0].ndim != 1:
        return None
    total = reduce(_REDUCTIONS[node.op_type], known[0])
    return constant([total] if node.get("keepdims", 1) else total, node.dtype)
