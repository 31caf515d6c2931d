"""Slices, reshapes, transposes, broadcasts and copies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.move import Move, remap
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir import build, tensors
from pipeline_ir.quantization import Quantization
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import has_one_user, producer
from pipeline_ir.values import is_static

RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape")


@dataclass(frozen=True)
class Reshape(Move):
    """One reshape, or a collapse and an expansion: together they may keep an axis that each alone mixes."""

    first: ir.Operation | None

    is_view = True

    @property
    def ops(self) -> list[ir.Operation]:
        return [self.op] if self.first is None else [self.op, self.first]

    def followed(self) -> Mapping[int, int]:
        return same_dims(self.source.type.shape, self.op.result.type.shape)

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        return tensors.reshape(value, self.op.result.type.shape)


@dataclass(frozen=True)
class Slice(Move):
    """`positions` is None along a dimension whose offset or stride is known only at run time."""

    positions: list[range | None]

    is_view = True

    @property
    def sizes(self) -> list[int]:
        return list(self.op.attributes["static_sizes"])

    @property
    def static_positions(self) -> list[range] | None:
        static = [each for each in self.positions if each is not None]
        return static if len(static) == len(self.positions) else None

    @property
    def whole_dims(self) -> list[int]:
        return [dim for dim, size in enumerate(self.source.type.shape) if self.positions[dim] == range(size)]

    def followed(self) -> Mapping[int, int]:
        kept = same_dims(self.sizes, self.op.result.type.shape)
        return {dim: kept[dim] for dim in self.whole_dims if dim in kept}

    def forward(self, q: Quantization) -> Quantization | Declined:
        for axis in q.axes:
            positions = self.positions[axis]
            if positions is None:
                return Declined(f"the slice of axis {axis}, along which the scales vary, is not static")
            taken = q.take(axis, self.source.type.shape[axis], positions)
            if taken is None:
                return Declined(f"the slice cuts the blocks of axis {axis}")
            q = taken
        shape = self.op.result.type.shape
        return remap(q, same_dims(self.sizes, shape), len(shape), self.kind)

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        result = build.tensor_type(self.op.result.type.shape, value.type.element_type)
        return build.create(
            self.op.name, result, [value, *self.op.operands[1:]], build.attributes_of(self.op)
        )


@dataclass(frozen=True)
class Rearrangement(Move):
    """A linalg op that yields its one input's element."""

    structured: Structured

    is_view = True

    def followed(self) -> Mapping[int, int]:
        followed = self.structured.followed(0)
        return followed if len(set(followed.values())) == len(followed) else {}

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        output = build.empty(self.op.result.type.shape, value.type.element_type)
        attributes = build.attributes_of(self.op)
        return build.structured(self.op.name, [value], [output], lambda x, *_: x, attributes).result


def read_view(op: ir.Operation) -> Move | None:
    if op.name not in RESHAPES:
        return read_slice(op)
    first = producer(op.operands[0], "tensor.collapse_shape")
    if op.name == "tensor.expand_shape" and first is not None and has_one_user(first.result):
        return Reshape(op, first.operands[0], "reshape", first)
    return Reshape(op, op.operands[0], "reshape", None)


def read_slice(op: ir.Operation) -> Slice | None:
    if op.name != "tensor.extract_slice" or not is_static(op.result) or not is_static(op.operands[0]):
        return None
    return Slice(op, op.operands[0], "slice", slice_positions(op))


def slice_positions(op: ir.Operation) -> list[range | None]:
    """What `tensor.extract_slice` or `tensor.insert_slice` covers along each dimension."""
    parts = zip(*(op.attributes[f"static_{name}"] for name in ("offsets", "sizes", "strides")), strict=True)
    return [
        None
        if build.DYNAMIC in (offset, size, stride) or stride < 1
        else range(offset, offset + size * stride, stride)
        for offset, size, stride in parts
    ]


def read_rearrangement(structured: Structured) -> Rearrangement | None:
    op = structured.op
    if len(op.operands) != 2 or structured.input_of(structured.yielded) != 0 or not is_static(op.operands[0]):
        return None
    if not structured.is_parallel or not structured.is_pure:
        return None
    source = op.operands[0]
    if structured.is_aligned(0):
        kind = "copy"
    else:
        kind = "broadcast" if math.prod(source.type.shape) < math.prod(op.result.type.shape) else "transpose"
    return Rearrangement(op, source, kind, structured)


def same_dims(first: list[int], second: list[int]) -> dict[int, int]:
    """The dimensions longer than one that a reshape leaves whole."""
    places = {(math.prod(second[:dim]), size): dim for dim, size in enumerate(second) if size > 1}
    keys = {dim: (math.prod(first[:dim]), size) for dim, size in enumerate(first)}
    return {dim: places[key] for dim, key in keys.items() if key in places}
