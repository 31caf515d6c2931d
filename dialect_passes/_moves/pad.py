"""Padding with a constant: `tensor.pad`, or an insertion into a filled tensor."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.move import Crossing, Move
from dialect_passes._moves.slices import AxisSlice, slice_spans
from dialect_passes._moves.views import restrict
from dialect_passes._quant.arithmetic import refine
from dialect_passes._quant.numbers import quantize_in_cells
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir import build, tensors
from pipeline_ir.casts import Rounding
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array, dtype_of
from pipeline_ir.elements import number_of
from pipeline_ir.quantization import Quantization
from pipeline_ir.sizes.dynamic import mixed_list, sizes_of
from pipeline_ir.traversal import body_of, producer
from pipeline_ir.values import is_plain_tensor


@dataclass(frozen=True)
class Pad(Move):
    """The source lies at `spans` of the result."""

    spans: list[AxisSlice]
    value: float

    @property
    def size(self) -> int:
        return max(super().size, self.source_size)

    @property
    def filler(self) -> float:
        return self.value

    @property
    def is_free_in_a_contraction(self) -> bool:
        return self.value == 0 and self.op.name == "tensor.pad"

    def followed(self) -> Mapping[int, int]:
        pairs = zip(self.spans, sizes_of(self.op.result), strict=True)
        return {dim: dim for dim, (span, size) in enumerate(pairs) if span.covers(size)}

    def backward(self, q: Quantization) -> Quantization | Declined:
        return restrict(q, self.op.result, self.spans, self.source.type.shape, self.kind)

    def hoist_by_cells(self, q: Quantization, *, rounding: Rounding) -> Crossing | Declined:
        """As `hoist`, but the filler's code may differ for each scale, as with per-channel parameters."""
        crossing = self.hoist(q, rounding=rounding)
        moved, codes = self.backward(q), quantize_in_cells(self.value, q, rounding=rounding)
        if isinstance(crossing, Crossing) or isinstance(moved, Declined) or codes is None:
            return crossing
        return _CellCrossing(self, moved, None, codes)

    def replay(self, value: ir.Value, filler: tensors.Filler | None, *, signed: bool = True) -> ir.Value:
        assert filler is not None
        if self.op.name != "tensor.pad":
            return self.inserted(value, filler)
        low, high = [span.start for span in self.spans], mixed_list(self.op, "static_high", 2)
        return tensors.cast(tensors.pad(value, low, high, filler), self.op.result.type.shape)

    def inserted(self, value: ir.Value, filler: tensors.Filler) -> ir.Value:
        """The replay as an insertion into a filled tensor."""
        shape, starts = sizes_of(self.op.result), [span.start for span in self.spans]
        if isinstance(filler, ir.Value):
            filled = build.fill(shape, filler)
        else:
            filled = build.generate(shape, value.type.element_type, filler)
        sizes, steps = [span.size for span in self.spans], [span.step for span in self.spans]
        return tensors.insert_slice(value, filled, starts, sizes, steps)


@dataclass(frozen=True)
class _CellCrossing(Crossing):
    """`fillers` is a grid of codes over the pad's result."""

    fillers: Array

    def replay(self, codes: ir.Value) -> ir.Value:
        assert isinstance(self.move, Pad)
        shape = self.move.op.result.type.shape
        axes = [axis for axis, cells in enumerate(self.fillers.shape) if cells > 1]
        sizes = [
            max(shape[axis], cells) if axis in axes else 1 for axis, cells in enumerate(self.fillers.shape)
        ]
        with self.move.op.location:
            table = make_constant(
                refine(self.fillers, sizes).squeeze().astype(dtype_of(self.parameters.storage))
            )
            return self.move.replay(codes, lambda at: build.extract(table, [at[axis] for axis in axes]))


def read_pad(op: ir.Operation | None) -> Pad | None:
    if op is None or op.name not in ("tensor.pad", "tensor.insert_slice"):
        return None
    source = op.operands[0]
    if (
        not is_plain_tensor(source)
        or not is_plain_tensor(op.result)
        or source.type.rank != op.result.type.rank
    ):
        return None
    if op.name == "tensor.insert_slice":
        spans, value = slice_spans(op), number_of(op.operands[1])
        amounts = [span.step - 1 for span in spans]
    else:
        spans = list(map(AxisSlice, mixed_list(op, "static_low", 1), sizes_of(source)))
        amounts, value = (
            [*(span.start for span in spans), *mixed_list(op, "static_high", 2)],
            _yielded_number(op),
        )
    if value is None or any(isinstance(amount, int) and amount < 0 for amount in amounts):
        return None
    return Pad(op, source, "pad", spans, value)


def _yielded_number(pad: ir.Operation) -> float | None:
    """A pad of a quantized tensor yields a storage cast of the code."""
    yielded = body_of(pad).operations[-1].operands[0]
    cast = producer(yielded, "quant.scast")
    return number_of(yielded if cast is None else cast.operands[0])
