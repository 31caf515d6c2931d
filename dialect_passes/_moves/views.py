"""Slices, reshapes, transposes, broadcasts and copies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.move import Move, estimated_size, remap
from dialect_passes._moves.slices import AxisSlice, covers_all, slice_spans
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir import build, tensors
from pipeline_ir.elements import load_of
from pipeline_ir.quantization import Quantization
from pipeline_ir.sizes.dynamic import DYNAMIC, reassociation, sizes_of
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import has_one_user, producer
from pipeline_ir.values import is_plain_tensor, is_static, type_of

RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape")


@dataclass(frozen=True)
class Reshape(Move):
    """One reshape, or a collapse and an expansion: together they may keep an axis that each alone mixes."""

    first: ir.Operation | None

    is_view = True

    @property
    def ops(self) -> list[ir.Operation]:
        return [self.op] if self.first is None else [self.op, self.first]

    @property
    def size(self) -> int:
        return self.source_size

    def followed(self) -> Mapping[int, int]:
        followed = same_dims(self.source.type.shape, self.op.result.type.shape)
        if is_static(self.source) and is_static(self.op.result):
            return followed
        steps = [_ungrouped_dims(op) for op in reversed(self.ops)]
        first, last = steps[0], steps[-1]
        return followed | (
            first if self.first is None else {d: last[at] for d, at in first.items() if at in last}
        )

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        if is_static(self.source) and is_static(self.op.result):
            return tensors.reshape(value, self.op.result.type.shape)
        for op in reversed(self.ops):
            value = _with_source(op, value)
        return value


@dataclass(frozen=True)
class Slice(Move):
    spans: list[AxisSlice]
    is_view = True

    @property
    def size(self) -> int:
        """For the cost model, a `?` that is not known to be the whole dimension counts as smaller."""
        is_partial = not is_static(self.op.result) and not covers_all(self.spans, self.source)
        return min(super().size, self.source_size // 2) if is_partial else super().size

    @property
    def sizes(self) -> list[int]:
        return list(self.op.attributes["static_sizes"])

    @property
    def kept_dims(self) -> dict[int, int]:
        """Where each dimension lands that is not of size one. The result may drop the others."""
        shapes = (self.sizes, self.op.result.type.shape)
        return dict(
            zip(*([dim for dim, size in enumerate(shape) if size != 1] for shape in shapes), strict=True)
        )

    def followed(self) -> Mapping[int, int]:
        sizes = sizes_of(self.source)
        return {dim: to for dim, to in self.kept_dims.items() if self.spans[dim].covers(sizes[dim])}

    def forward(self, q: Quantization) -> Quantization | Declined:
        taken = restrict(q, self.source, self.spans, self.sizes, self.kind)
        if isinstance(taken, Declined):
            return taken
        return remap(taken, self.kept_dims, self.op.result.type.rank, self.kind)

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        return _with_source(self.op, value)

    def reduced(self, whole_rank: ir.Value) -> ir.Value:
        """The slice's result, given its elements in a tensor that still has the source's rank."""
        sizes = [span.size for span in self.spans]
        places = {to: dim for dim, to in self.kept_dims.items()}
        shape = [sizes[places[dim]] if dim in places else 1 for dim in range(self.op.result.type.rank)]
        return tensors.reshape(tensors.cast(whole_rank, self.sizes), shape, sizes)


@dataclass(frozen=True)
class Rearrangement(Move):
    """A linalg op that yields its one input's element."""

    structured: Structured

    is_view = True

    def followed(self) -> Mapping[int, int]:
        followed = self.structured.followed(0)
        return followed if len(set(followed.values())) == len(followed) else {}

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        output = build.empty_like(self.op.result, value.type.element_type)
        attributes = build.attributes_of(self.op)
        return build.structured(self.op.name, [value], [output], lambda x, *_: x, attributes).result


@dataclass(frozen=True)
class Load(Move):
    """How an elementwise op reads one input, as if that were first copied to the result's shape."""

    structured: Structured
    operand: int

    def followed(self) -> Mapping[int, int]:
        followed = self.structured.followed(self.operand) if is_plain_tensor(self.source) else {}
        return followed if len(set(followed.values())) == len(followed) else {}

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        maps = [self.structured.maps[self.operand], self.structured.maps[-1]]
        output = build.empty_like(self.op.result, type_of(value))
        return build.generic([value], [output], maps, lambda x, _: x)[0]


def read_load(scalar: ir.Value) -> Load | None:
    """Where a value in a body is an element of an input."""
    if (loaded := load_of(scalar)) is None:
        return None
    structured, operand = loaded
    return Load(structured.op, structured.operands[operand], "indexing map", structured, operand)


def read_view(op: ir.Operation) -> Move | None:
    if op.name == "tensor.cast":
        return Reshape(op, op.operands[0], "shape cast", None)
    if op.name not in RESHAPES:
        return read_slice(op)
    first = producer(op.operands[0], "tensor.collapse_shape")
    if op.name == "tensor.expand_shape" and first is not None and has_one_user(first.result):
        return Reshape(op, first.operands[0], "reshape", first)
    return Reshape(op, op.operands[0], "reshape", None)


def read_slice(op: ir.Operation) -> Slice | None:
    if (
        op.name != "tensor.extract_slice"
        or not is_plain_tensor(op.result)
        or not is_plain_tensor(op.operands[0])
    ):
        return None
    return Slice(op, op.operands[0], "slice", slice_spans(op))


def restrict(
    q: Quantization, whole: ir.Value, spans: list[AxisSlice], shape: list[int], kind: str
) -> Quantization | Declined:
    """The parameters of a part of a tensor, which has that shape."""
    for axis in q.axes:
        size, span = whole.type.shape[axis], spans[axis]
        if span.positions is not None:
            taken = q.take(axis, size, span.positions)
        elif span.covers(sizes_of(whole)[axis]):
            taken = q if q.block(axis, size) == q.block(axis, shape[axis]) else None
        else:
            return Declined(f"the {kind} of axis {axis}, along which the scales vary, is not static")
        if taken is None:
            return Declined(f"the {kind} cuts the blocks of axis {axis}")
        q = taken
    return q


def read_rearrangement(structured: Structured) -> Rearrangement | None:
    op = structured.op
    if (
        len(op.operands) != 2
        or structured.input_of(structured.yielded) != 0
        or not is_plain_tensor(op.operands[0])
    ):
        return None
    if not structured.is_parallel or not structured.is_pure:
        return None
    source = op.operands[0]
    if structured.is_aligned(0):
        kind = "copy"
    else:
        grows = estimated_size(source.type.shape) < estimated_size(op.result.type.shape)
        kind = "broadcast" if grows else "transpose"
    return Rearrangement(op, source, kind, structured)


def same_dims(first: list[int], second: list[int]) -> dict[int, int]:
    """The dimensions that a reshape leaves whole, going by the shapes alone. None is of size one."""
    dims = _same_dims_from_left(first, second)
    if DYNAMIC in first or DYNAMIC in second:
        mirrored = _same_dims_from_left(first[::-1], second[::-1])
        dims |= {len(first) - 1 - dim: len(second) - 1 - to for dim, to in mirrored.items()}
    return dims


def _same_dims_from_left(first: list[int], second: list[int]) -> dict[int, int]:
    def keys(shape: list[int]) -> dict[tuple[int, int], int]:
        known = shape[: shape.index(DYNAMIC)] if DYNAMIC in shape else shape
        return {(math.prod(known[:dim]), size): dim for dim, size in enumerate(known) if size > 1}

    places = keys(second)
    return {dim: places[key] for key, dim in keys(first).items() if key in places}


def _ungrouped_dims(op: ir.Operation) -> dict[int, int]:
    """The dimensions that a reshape groups with nothing but ones, whatever their sizes."""
    if op.name == "tensor.cast":
        return {dim: dim for dim in range(op.result.type.rank)}
    if op.name == "tensor.reshape":
        return {}
    collapses = op.name == "tensor.collapse_shape"
    fine = (op.operands[0] if collapses else op.result).type.shape
    groups = ([dim for dim in group if fine[dim] != 1] for group in reassociation(op))
    pairs = [(group[0], coarse) for coarse, group in enumerate(groups) if len(group) == 1]
    return dict(pairs) if collapses else {coarse: dim for dim, coarse in pairs}


def _with_source(op: ir.Operation, value: ir.Value) -> ir.Value:
    result = build.tensor_type(op.result.type.shape, value.type.element_type)
    return build.create(op.name, result, [value, *op.operands[1:]], build.attributes_of(op))
