"""The shape and the element type of a value."""

import math

from torch_mlir import ir


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def shape_of(value: ir.Value) -> tuple[int, ...]:
    return tuple(value.type.shape) if is_tensor(value) else ()


def size_of(value: ir.Value) -> int:
    return math.prod(shape_of(value))


def type_of(value: ir.Value) -> str:
    """The name of a scalar's type, or of a tensor's element type."""
    return str(getattr(value.type, "element_type", value.type))


def is_static(value: ir.Value) -> bool:
    type_ = value.type
    return isinstance(type_, ir.RankedTensorType) and type_.has_static_shape and type_.encoding is None


def is_plain_tensor(value: ir.Value) -> bool:
    """Of a known rank and without an encoding. Its sizes may be `?`."""
    type_ = value.type
    return isinstance(type_, ir.RankedTensorType) and type_.encoding is None
