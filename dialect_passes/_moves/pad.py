"""Padding with a constant: `tensor.pad`, or an insertion into a filled tensor."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.move import Move
from dialect_passes._moves.views import slice_positions
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir import build, tensors
from pipeline_ir.elements import number_of
from pipeline_ir.quantization import Quantization
from pipeline_ir.traversal import body_of, producer
from pipeline_ir.values import is_static


@dataclass(frozen=True)
class Pad(Move):
    """The source lies at `positions` of the result."""

    positions: list[range]
    value: float

    @property
    def filler(self) -> float:
        return self.value

    @property
    def is_free_in_a_contraction(self) -> bool:
        return self.value == 0 and self.op.name == "tensor.pad"

    def followed(self) -> Mapping[int, int]:
        shape = self.op.result.type.shape
        return {dim: dim for dim, size in enumerate(shape) if self.positions[dim] == range(size)}

    def backward(self, q: Quantization) -> Quantization | Declined:
        for axis in q.axes:
            taken = q.take(axis, self.op.result.type.shape[axis], self.positions[axis])
            if taken is None:
                return Declined(f"the pad cuts the blocks of axis {axis}")
            q = taken
        return q

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        assert filler is not None
        shape, low = self.op.result.type.shape, [each.start for each in self.positions]
        if self.op.name == "tensor.pad":
            high = [size - each.stop for size, each in zip(shape, self.positions, strict=True)]
            return tensors.pad(value, low, high, filler)
        strides = [each.step for each in self.positions]
        return tensors.insert_slice(value, build.fill(shape, filler), low, value.type.shape, strides)


def read_pad(op: ir.Operation | None) -> Pad | None:
    if op is None or op.name not in ("tensor.pad", "tensor.insert_slice"):
        return None
    source = op.operands[0]
    if not is_static(source) or not is_static(op.result) or source.type.rank != op.result.type.rank:
        return None
    if op.name == "tensor.insert_slice":
        positions = [each for each in slice_positions(op) if each is not None]
        value = number_of(op.operands[1]) if len(positions) == source.type.rank else None
    else:
        low, high = list(op.attributes["static_low"]), list(op.attributes["static_high"])
        positions = [range(start, start + size) for start, size in zip(low, source.type.shape, strict=True)]
        value = _yielded_number(op) if min(low + high, default=0) >= 0 else None
    return None if value is None else Pad(op, source, "pad", positions, value)


def _yielded_number(pad: ir.Operation) -> float | None:
    """A pad of a quantized tensor yields a storage cast of the code."""
    yielded = body_of(pad).operations[-1].operands[0]
    cast = producer(yielded, "quant.scast")
    return number_of(yielded if cast is None else cast.operands[0])
