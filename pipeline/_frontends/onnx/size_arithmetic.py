"""Shape arithmetic on sizes that have ranges. What does not fold here is left to the device."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeline._frontends.onnx.node import Node
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir import sizes
from pipeline_ir.sizes import Dim, RangeError


def _quotient(dividend: Dim, divisor: Dim) -> Dim:
    """ONNX rounds towards zero."""
    magnitude = abs(dividend) // abs(divisor)
    return -magnitude if (dividend < 0) != (divisor < 0) else magnitude


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Abs", "Add", "Mul", "Neg", "Sub")},
    "Cast": lambda size: size,
    "Div": _quotient,
    "Equal": lambda x, y: not x - y,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": sizes.maximum,
    "Min": sizes.minimum,
    "Mod": operator.mod,
    "Where": lambda condition, x, y: x if condition else y,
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
    known = [
        tensor.known.astype(object)
        for tensor in inputs
        if tensor.known is not None and not tensor.is_ranged and tensor.size <= 64
    ]
    if len(known) < len(inputs) or node.get("fmod") or node.get("noop_with_empty_axes"):
        return None
    if node.dtype not in (np.int32, np.int64) and (node.dtype != np.bool_ or node.op_type == "Cast"):
        return None
    try:
        if node.op_type in _ELEMENTWISE:
            return constant(np.frompyfunc(_ELEMENTWISE[node.op_type], len(known), 1)(*known), node.dtype)
        if known[0].ndim == 1:
            total = functools.reduce(_REDUCTIONS[node.op_type], known[0])
            return constant([total] if node.get("keepdims", 1) else total, node.dtype)
    except RangeError:
        pass
    return None
