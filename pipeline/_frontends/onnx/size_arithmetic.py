"""Shape arithmetic on sizes that have ranges. What does not fold here is left to the device."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pipeline._frontends.onnx.node import Node
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir import sizes
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import Dim, RangeError
from pipeline_ir.sizes.sets import comparison_flag

# A truth value is a formula that is 0 or 1.
_RELATIONS = {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"}
_MOST_TESTS = 8


def _quotient(dividend: Dim, divisor: Dim) -> Dim:
    """ONNX rounds towards zero."""
    magnitude = abs(dividend) // abs(divisor)
    return -magnitude if (dividend < 0) != (divisor < 0) else magnitude


def _where(condition: Dim, chosen: Dim, otherwise: Dim) -> Dim:
    return otherwise + condition * (chosen - otherwise)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Abs", "Add", "Mul", "Neg", "Sub")},
    "And": sizes.minimum,
    "Cast": lambda size: size,
    "Div": _quotient,
    **{name: partial(comparison_flag, relation) for name, relation in _RELATIONS.items()},
    "Max": sizes.maximum,
    "Min": sizes.minimum,
    "Mod": operator.mod,
    "Not": lambda x: 1 - x,
    "Or": sizes.maximum,
    "Where": _where,
}
_REDUCTIONS = {
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
    "ReduceMax": sizes.maximum,
    "ReduceMin": sizes.minimum,
}


def _elementwise(node: Node, operands: list[Array]) -> Tensor | None:
    tests_for_zero = node.op_type == "Cast" and node.dtype == np.bool_
    function = partial(comparison_flag, "ne", 0) if tests_for_zero else _ELEMENTWISE[node.op_type]
    result = constant(np.frompyfunc(function, len(operands), 1)(*operands), node.dtype)
    if result.array is not None or (node.dtype != np.bool_ and node.op_type != "Where"):
        return result
    # Which way a test goes depends on the call. A mask, or a choice of a huge number, is left to the device.
    are_small = all(_is_small(size) for operand in operands for size in operand.flat)
    return result if result.size <= _MOST_TESTS and are_small else None


def _is_small(size: Dim) -> bool:
    return max(map(abs, sizes.span(size))) < 1 << 30


def fold_sizes(node: Node) -> Tensor | None:
    inputs = [value for value in node.inputs if isinstance(value, Tensor)]
    if node.op_type not in _ELEMENTWISE | _REDUCTIONS or all(x.array is not None for x in inputs):
        return None
    known = [
        tensor.known.astype(np.int64 if tensor.known.dtype == bool else object).astype(object)
        for tensor in inputs
        if tensor.known is not None and not tensor.is_ranged and tensor.size <= 64
    ]
    if len(known) < len(inputs) or node.get("fmod") or node.get("noop_with_empty_axes"):
        return None
    if node.dtype not in (np.int32, np.int64, np.bool_) or any(is_floating(x.dtype) for x in inputs):
        return None
    try:
        if node.op_type in _ELEMENTWISE:
            return _elementwise(node, known)
        if known[0].ndim == 1:
            total = reduce(_REDUCTIONS[node.op_type], known[0])
            return constant([total] if node.get("keepdims", 1) else total, node.dtype)
    except RangeError:
        pass
    return None
