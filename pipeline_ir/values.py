"""The shape and the element type of a value."""

import math

from torch_mlir import ir

from pipeline_ir.remembering import remembered


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def shape_of(value: ir.Value) -> tuple[int, ...]:
    type_ = value.type
    return tuple(type_.shape) if isinstance(type_, ir.RankedTensorType) else ()


def size_of(value: ir.Value) -> int:
    return math.prod(shape_of(value))


def type_of(value: ir.Value) -> str:
    """The name of a scalar's type, or of a tensor's element type."""
    return element_name(value.type)


@remembered
def element_name(type_: ir.Type) -> str:
    """Printing a type is slow."""
    return str(getattr(type_, "element_type", type_))


def is_static(value: ir.Value) -> bool:
    type_ = value.type
    return isinstance(type_, ir.RankedTensorType) and type_.has_static_shape and type_.encoding is None


def is_plain_tensor(value: ir.Value) -> bool:
    """Of a known rank and without an encoding. Its sizes may be `?`."""
    type_ = value.type
    return isinstance(type_, ir.RankedTensorType) and type_.encoding is None
