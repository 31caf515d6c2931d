"""Values of the torch dialect, and the crossing between them and builtin tensors."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.dtypes import Array, DType, dtype_of, is_float, type_name
from pipeline_ir.remembering import remembered
from pipeline_ir.traversal import producer

_UNKNOWN_SIZE = -1
_PLAIN_VTENSOR = re.compile(r"!torch\.vtensor<\[.*\],(?!unk)\w+>")
_CONSTANTS = {f"torch.constant.{kind}" for kind in ("int", "float", "number", "bool", "str", "device")}


# What `constant_value` gives for a value that is not a constant.
RUN_TIME = object()


@remembered
def _text(type_: ir.Type) -> str:
    return str(type_)


def is_vtensor(type_: ir.Type) -> bool:
    return not isinstance(type_, ir.ShapedType) and _text(type_).startswith("!torch.vtensor")


def is_dynamic(value: ir.Value) -> bool:
    """Whether a tensor of either kind has a size, or a rank, that is not known."""
    if isinstance(value.type, ir.ShapedType):
        return not value.type.has_static_shape
    text = _text(value.type)
    return text.startswith("!torch.vtensor") and ("?" in text or "[" not in text)


def element_name(value: ir.Value) -> str | None:
    """Of a torch tensor, such as `ui8`. None for any other value."""
    text = "" if isinstance(value.type, ir.ShapedType) else _text(value.type)
    if not text.startswith(("!torch.vtensor", "!torch.tensor")):
        return None
    return text.rpartition(",")[2].removesuffix(">") if "," in text else "unk"


def has_known_type(value: ir.Value) -> bool:
    """Whether it is a vtensor of known rank, whose elements are plain numbers."""
    return is_vtensor(value.type) and bool(_PLAIN_VTENSOR.fullmatch(_text(value.type)))


def shape_and_dtype(value: ir.Value | ir.Type) -> tuple[tuple[int, ...], DType]:
    """The shape and the type, with its sign, of a vtensor. The bindings have no class for it."""
    return _shape_and_dtype(_text(value.type if isinstance(value, ir.Value) else value))


@lru_cache(4096)
def _shape_and_dtype(text: str) -> tuple[tuple[int, ...], DType]:
    match = re.fullmatch(r"!torch\.vtensor<\[(.*)\],(.+)>", text)
    if match is None:
        raise CompileError(f"expected a tensor of known rank and type, not {text}")
    shape = tuple(_UNKNOWN_SIZE if size == "?" else int(size) for size in match[1].split(",") if size)
    return shape, dtype_of(match[2])


def vtensor_type(shape: Sequence[int], dtype: npt.DTypeLike) -> ir.Type:
    sizes = ",".join("?" if size == _UNKNOWN_SIZE else str(size) for size in shape)
    return ir.Type.parse(f"!torch.vtensor<[{sizes}],{_signed_name(np.dtype(dtype))}>")


def _signed_name(dtype: DType) -> str:
    name = type_name(dtype)
    if is_float(name) or name == "i1":
        return name
    return ("u" if dtype.name.startswith("u") else "s") + name


def builtin_type(vtensor: ir.Type) -> ir.Type:
    shape, dtype = shape_and_dtype(vtensor)
    return build.tensor_type([build.DYNAMIC if size == _UNKNOWN_SIZE else size for size in shape], dtype)


def to_builtin(value: ir.Value) -> ir.Value:
    return build.create("torch_c.to_builtin_tensor", builtin_type(value.type), [value])


def from_builtin(value: ir.Value, type_: ir.Type) -> ir.Value:
    return build.create("torch_c.from_builtin_tensor", type_, [value])


def torch_int(number: int) -> ir.Value:
    return build.create(
        "torch.constant.int", ir.Type.parse("!torch.int"), [], {"value": build.i64_attribute(number)}
    )


def literal(array: Array) -> ir.Value:
    """A constant vtensor. torch-mlir cannot lower an unsigned literal."""
    type_, name = vtensor_type(array.shape, array.dtype), _signed_name(array.dtype)
    if array.size > hiding.LARGEST_VISIBLE_CONSTANT or not array.size or array.dtype.kind not in "if":
        attribute = make_attribute(array)
        return from_builtin(build.create(hiding.CONSTANT, attribute.type, [], {"value": attribute}), type_)
    signed = ir.RankedTensorType.get(array.shape, ir.Type.parse(name))
    attribute = ir.DenseElementsAttr.get(np.ascontiguousarray(array), type=signed)
    return build.create("torch.vtensor.literal", type_, [], {"value": attribute})


def constant_value(value: ir.Value) -> Any:
    """What a torch value holds at compile time: an array, number, string, list or None. Else RUN_TIME."""
    if producer(value, "torch.constant.none"):
        return None
    if op := producer(value, "torch.prim.ListConstruct"):
        items = [constant_value(operand) for operand in op.operands]
        return RUN_TIME if any(item is RUN_TIME for item in items) else items
    if op := producer(value, *_CONSTANTS):
        return op.attributes["value"].value
    if op := constant_op(value):
        return read_attribute(op.attributes["value"]).view(shape_and_dtype(value)[1])
    return RUN_TIME


def constant_op(vtensor: ir.Value) -> ir.Operation | None:
    """The op that holds its elements, if it is a constant."""
    crossing = producer(vtensor, "torch_c.from_builtin_tensor")
    source = crossing.operands[0] if crossing else vtensor
    return producer(source, "torch.vtensor.literal", "arith.constant", hiding.CONSTANT)


def torch_name(op: ir.Operation) -> str:
    """`aten.cumsum`, whether or not the torch dialect has its own op for it. Empty in other dialects."""
    name = op.attributes["name"].value if op.name == "torch.operator" else op.name
    return str(name).removeprefix("torch.") if op.name.startswith("torch.") else ""


def without_overload(name: str) -> tuple[str, str]:
    """`aten.add` and `Tensor` for `aten.add.Tensor`."""
    parts = name.split(".", 2)
    return ".".join(parts[:2]), "".join(parts[2:])
