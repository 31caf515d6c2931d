"""Constants as numpy arrays, and back."""

import io
import math
from weakref import WeakValueDictionary

import numpy as np
from torch_mlir import ir

from pipeline_errors import ModelError
from pipeline_ir.dtypes import Array, DType, bit_width, dtype_of, holder_of, type_name
from pipeline_ir.values import element_name

_WITH_BUFFER_PROTOCOL = {np.dtype(name) for name in ("bool", "float16", "float32", "float64")} | {
    np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_ATTRIBUTE_SECTION, _RESOURCE_SECTION = 2, 5
_DENSE_ELEMENTS_OF_FIRST_TYPE = b"\x25\x01"
# The bindings cannot give a resource's memory back. Each entry lasts as long as the context that holds it.
_BORROWED: WeakValueDictionary[int, Array] = WeakValueDictionary()


def read_constant(value: ir.Value) -> Array | None:
    """What an `arith.constant` holds, read-only and where possible without a copy. None for other values."""
    if not isinstance(value, ir.OpResult) or value.owner.name != "arith.constant":
        return None
    return read_attribute(value.owner.attributes["value"])


def read_uniform(value: ir.Value) -> Array | None:
    """The one number that an `arith.constant` holds everywhere, or None. It never reads weights."""
    if not isinstance(value, ir.OpResult) or value.owner.name != "arith.constant":
        return None
    attribute = value.owner.attributes["value"]
    if isinstance(value.type, ir.RankedTensorType):
        size, is_splat = math.prod(value.type.shape), getattr(attribute, "is_splat", False)
        if size != 1 and not (size and is_splat):
            return None
    return np.asarray(read_attribute(attribute).flat[0])


def read_attribute(attribute: ir.Attribute) -> Array:
    """A scalar, dense or resource attribute as an array. A splat is a broadcast view."""
    if isinstance(attribute, ir.BoolAttr):
        return np.array(attribute.value)
    name = element_name(attribute.type)
    dtype = dtype_of(holder_of(name))
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr):
        return np.array(attribute.value).astype(dtype)
    if holder_of(name) == name:
        return _read_elements(attribute, dtype, has_buffer=dtype in _WITH_BUFFER_PROTOCOL)
    half, bits = 1 << bit_width(name) - 1, _read_elements(attribute, dtype, has_buffer=False)
    return ((bits.astype(np.int32) + half) % (2 * half) - half).astype(dtype)


def _read_elements(attribute: ir.Attribute, dtype: DType, *, has_buffer: bool) -> Array:
    shape = attribute.type.shape
    if 0 in shape:
        return np.empty(shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    if not isinstance(attribute, ir.DenseElementsAttr):
        if (borrowed := borrowed_array(attribute)) is not None:
            return borrowed
        # The bindings do not downcast a parsed resource, whose text is only its name.
        if not str(attribute).startswith("dense_resource"):
            raise ModelError("a constant is neither dense nor a resource")
        blob = _bytecode_section(attribute, _RESOURCE_SECTION)
        if len(blob) < size:
            raise ModelError(f"the weights of {attribute} are missing: they were elided, as --dump-ir does")
        return np.frombuffer(blob[-size:], dtype).reshape(shape)
    if attribute.is_splat:
        return np.broadcast_to(read_attribute(attribute.get_splat_value()), shape)
    if has_buffer:
        return np.asarray(attribute)
    section = _bytecode_section(attribute, _ATTRIBUTE_SECTION)
    marker = bytes(section[:64]).index(_DENSE_ELEMENTS_OF_FIRST_TYPE)
    _, start = _read_varint(section, marker + len(_DENSE_ELEMENTS_OF_FIRST_TYPE))
    return np.frombuffer(section[start : start + size], dtype).reshape(shape)


def make_attribute(array: Array, element: str | None = None) -> ir.DenseElementsAttr:
    """A dense attribute with a signless element type: the array's, or a narrower one that it holds."""
    name = element or type_name(array.dtype)
    tensor = ir.RankedTensorType.get(array.shape, ir.Type.parse(name))
    if array.size and not any(array.strides):
        array = array.flat[:1]
    bits = (
        np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        .reshape(-1)
        .view(f"u{array.dtype.itemsize}")
    )
    if bit_width(name) % 8:
        bits = bits & bits.dtype.type((1 << bit_width(name)) - 1)
    return ir.DenseElementsAttr.get(bits, type=tensor)


def borrow_array(array: Array, name: str = "weights") -> ir.Attribute:
    """A resource attribute on the memory of a contiguous array of whole bytes, which must not change."""
    data = array.reshape(-1).view(np.uint8)
    data.flags.writeable = False
    tensor = ir.RankedTensorType.get(array.shape, ir.Type.parse(type_name(array.dtype)))
    attribute = ir.DenseResourceElementsAttr.get_from_buffer(data, name, tensor, alignment=array.itemsize)
    _BORROWED[hash(attribute)] = data
    return attribute


def borrowed_array(attribute: ir.Attribute) -> Array | None:
    """What `borrow_array` was given, if it made this attribute. It outlasts the context."""
    data = _BORROWED.get(hash(attribute))
    return (
        None
        if data is None
        else data.view(dtype_of(attribute.type.element_type)).reshape(attribute.type.shape)
    )


def make_constant(array: Array) -> ir.Value:
    """An `arith.constant` tensor at the current insertion point."""
    attribute = make_attribute(array)
    return ir.Operation.create("arith.constant", [attribute.type], attributes={"value": attribute}).result


def _bytecode_section(attribute: ir.Attribute, wanted: int) -> memoryview:
    """The bindings give no buffer for resources or narrow types, but bytecode holds their plain bytes."""
    with attribute.context, ir.Location.unknown():
        module = ir.Module.create()
    module.operation.attributes["scratch.payload"] = attribute
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    data = stream.getbuffer().toreadonly()
    _, at = _read_varint(data, len(b"ML\xefR"))
    at += bytes(data[at : at + 256]).index(0) + 1  # the producer's name
    while at < len(data):
        header = data[at]
        length, at = _read_varint(data, at + 1)
        if header & 0x80:
            alignment, at = _read_varint(data, at)
            at += -at % alignment
        if header & 0x7F == wanted:
            return data[at : at + length]
        at += length
    return data[:0]


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """MLIR's prefix varint, whose first byte's trailing zeros count the bytes that follow."""
    width = (data[at] & -data[at]).bit_length()
    return int.from_bytes(data[at : at + width], "little") >> width, at + width
