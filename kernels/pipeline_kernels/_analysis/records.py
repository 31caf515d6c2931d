"""The back end's decisions, kept in the IR as attributes so that each phase's output is whole."""

import dataclasses
import typing
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

from torch_mlir import ir

from pipeline_ir.remembering import remembered
from pipeline_kernels._analysis.layout import Layout

# On a dispatch function: what reports call its kernel, its `Config`, its `Work` and its `Launch`.
KERNEL = "pipeline.kernel"
CONFIG = "pipeline.config"
WORK = "pipeline.work"
LAUNCH = "pipeline.launch"
# On a dispatch function: the `Placement` of each argument and result, and of the words for its checks.
PLACEMENTS = "pipeline.placements"
# On a constant, and on an entry point's arguments and results: a `Placement`.
PLACEMENT = "pipeline.placement"
# On the module: each `Allocation`.
ALLOCATIONS = "pipeline.allocations"
# On a generic: the part that it plays in a tuned kernel.
ROLE = "pipeline.role"
# On a scatter, from `fuse` to `skip-padding`: the updates that it does not skip.
VALID_UPDATES = "pipeline.updates"
# On a call, a constant or a concat, from `assign-layouts` to `plan-memory`: the `Layout` of each result.
LAYOUTS = "pipeline.layouts"
# On the module: the last back-end pass that it has been through, and what the passes compile for.
AFTER, TARGET, PRECISION = "pipeline.after", "pipeline.target", "pipeline.precision"

T = TypeVar("T")
MemoryKind = Literal["weights", "state", "arena"]

_field_types = cache(typing.get_type_hints)


@dataclass(frozen=True)
class Allocation:
    kind: MemoryKind
    size: int


@dataclass(frozen=True)
class Placement:
    """A tensor's home: `layout` counts from `offset` bytes into an allocation."""

    buffer: int
    offset: int
    layout: Layout

    @property
    def end(self) -> int:
        return self.offset + self.layout.nbytes


@dataclass(frozen=True)
class Work:
    """`problem` is what a tuning file knows a dispatch by. It is empty where there is nothing to tune."""

    problem: str
    flops: int


@dataclass(frozen=True)
class Launch:
    """How a dispatch runs. `shader` names a `spirv.module`, and `subgroup` is the size it relies on, or 0."""

    shader: str
    # The most workgroups along each axis, and their number in a call as a formula of its sizes.
    grid: tuple[int, ...]
    live_grid: tuple[str, ...]
    workgroup: int
    subgroup: int
    min_subgroup: int
    shared_memory: int
    features: tuple[str, ...]


def to_attribute(value: object) -> ir.Attribute:
    if isinstance(value, Layout):
        return _layout_attribute(value)
    if dataclasses.is_dataclass(value):
        value = _fields(value)
    if isinstance(value, dict):
        return ir.DictAttr.get({name: to_attribute(each) for name, each in value.items()})
    if isinstance(value, tuple) and value and all(type(each) is int for each in value):
        return ir.DenseI64ArrayAttr.get(list(value))
    if isinstance(value, frozenset):
        value = sorted(value)
    if isinstance(value, tuple | list):
        return ir.ArrayAttr.get([to_attribute(each) for each in value])
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return ir.StringAttr.get(str(value))


@remembered
def _layout_attribute(layout: Layout) -> ir.Attribute:
    return to_attribute(_fields(layout))


def _fields(record: Any) -> dict[str, object]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


@remembered
def from_attribute(kind: type[T], attribute: ir.Attribute) -> T:
    result: Any
    if dataclasses.is_dataclass(kind):
        fields = _field_types(kind).items()
        result = kind(**{name: from_attribute(hint, attribute[name]) for name, hint in fields})
    elif isinstance(attribute, ir.DenseI64ArrayAttr):
        result = tuple(attribute) if typing.get_origin(kind) else kind(*attribute)
    elif (collection := typing.get_origin(kind)) in (tuple, frozenset):
        result = collection(from_attribute(typing.get_args(kind)[0], each) for each in attribute)
    else:
        result = attribute.value
    return typing.cast(T, result)


def text(op: ir.Operation | None, name: str) -> str:
    """A string attribute, empty where there is none."""
    return str(op.attributes[name].value) if op is not None and name in op.attributes else ""


def set_text(op: ir.Operation, name: str, value: str) -> None:
    op.attributes[name] = ir.StringAttr.get(value)
