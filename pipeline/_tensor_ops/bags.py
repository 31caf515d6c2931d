"""Embedding bags, and the row-wise quantized tables that PyTorch packs for them.

Each element of a result loops over its own bag, so the time is that of the rows that are read.

A packed row is its codes, then a scale and an offset: f32 after 8-bit codes, f16 after narrower ones. Codes
fill each byte from its low end. A value is code × scale + offset.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from torch_mlir.dialects import cf

from pipeline._tensor_ops.loops import for_loop, tabulate
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import bitcast
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_ir import build


@dataclass(frozen=True)
class Bags:
    count: int
    # One row of ids for each bag, or with `offsets`, all ids in one row that those divide.
    ids: Tensor
    offsets: Tensor | None
    # A factor for each id.
    weights: Tensor | None

    def fold(self, bag: Scalar, initial: list[Scalar], step: Callable[..., list[Scalar]]) -> list[Scalar]:
        """Applies `step(id, weight or None, *carried)` to each entry of a bag."""
        ends = self._ends(self.offsets, bag) if self.offsets else (bag.like(0), bag.like(self.ids.shape[1]))
        if 0 in self.ids.shape:
            return initial

        def body(position: Scalar, *carried: Scalar) -> list[Scalar]:
            at = [position] if self.offsets else [bag, position]
            weight = self.weights and self.weights.at(*at)
            return step(self.ids.at(*at).to_index(), weight, *carried)

        return for_loop(*ends, initial, body)

    def _ends(self, offsets: Tensor, bag: Scalar) -> tuple[Scalar, Scalar]:
        """Where a bag starts and stops among the ids. Without an offset after it, it takes the rest."""
        bag, last, total = Scalar(bag.value, unsigned=True), offsets.shape[0] - 1, self.ids.shape[0]
        # As unsigned numbers, negative offsets are too large.
        start, stop = (
            offsets.at(at).to(np.int64).to(np.uint64) for at in (bag, (bag + 1).binary("min", last))
        )
        stop = stop.where(bag.compare("lt", last), total)
        in_order = start.compare("le", stop) & stop.compare("le", total)
        cf.assert_(in_order.value, "the offsets of an embedding bag are out of range or out of order")
        stop = stop.binary("min", total)
        return Scalar(start.binary("min", stop).value).to_index(), Scalar(stop.value).to_index()


def embedding_bag(table: Tensor, bags: Bags, mode: str, skipped_row: int | None) -> Tensor:
    """The "sum", "mean" or "max" of each bag. Of a dequantized table, only the rows read are computed."""
    wide = np.promote_types(table.dtype, np.float32)

    def element(bag: Scalar, column: Scalar) -> Scalar:
        def add_row(row: Scalar, weight: Scalar | None, total: Scalar, count: Scalar) -> list[Scalar]:
            value = table.at(row, column).to(wide)
            if mode == "max":
                new = value.where(count.compare("eq", 0), total.binary("max", value))
            else:
                new = total + (value * weight.to(wide) if weight else value)
            if skipped_row is None:
                return [new, count + 1]
            is_skipped = row.compare("eq", skipped_row)
            return [total.where(is_skipped, new), count.where(is_skipped, count + 1)]

        if bags.offsets:
            starts_at_zero = bags.offsets.at(bag.like(0)).to(np.int64).compare("eq", 0)
            cf.assert_(starts_at_zero.value, "an embedding bag's first offset must be 0")
        total, count = bags.fold(bag, [Scalar(build.scalar(0, x)) for x in (wide, np.int32)], add_row)
        return (total / count.binary("max", 1).to(wide) if mode == "mean" else total).to(table.dtype)

    return tabulate((bags.count, table.shape[1]), table.dtype, element)


def rowwise_bag(table: Tensor, bits: int, bags: Bags, row_numbers: Tensor | None) -> Tensor:
    """The sum of each bag. For a pruned table, `row_numbers` has each id's row, or -1 if it has none."""

    def element(bag: Scalar, column: Scalar) -> Scalar:
        def add_row(row: Scalar, weight: Scalar | None, total: Scalar) -> list[Scalar]:
            if row_numbers:
                is_present = (number := row_numbers.at(row).to(np.int32)).compare("ne", -1)
                row = number.where(is_present, 0).to_index()
            code, scale, offset = _read_packed(table, bits, [row], column)
            if weight:
                scale, offset = scale * weight.to(np.float32), offset * weight.to(np.float32)
            new = code.apply("math.fma", scale, total + offset)
            return [new.where(is_present, total) if row_numbers else new]

        return bags.fold(bag, [Scalar(build.scalar(0, np.float32))], add_row)[0]

    return tabulate((bags.count, _unpacked_shape(table, bits)[-1]), np.float32, element)


def unpack_rows(table: Tensor, bits: int) -> Tensor:
    def element(*at: Scalar) -> Scalar:
        code, scale, offset = _read_packed(table, bits, at[:-1], at[-1])
        return code.apply("math.fma", scale, offset)

    return tabulate(_unpacked_shape(table, bits), np.float32, element)


def _float_bytes(bits: int) -> int:
    return 4 if bits == 8 else 2


def _unpacked_shape(table: Tensor, bits: int) -> Shape:
    return (*table.shape[:-1], (table.shape[-1] - 2 * _float_bytes(bits)) * 8 // bits)


def _read_packed(table: Tensor, bits: int, row: Sequence[Scalar], column: Scalar) -> tuple[Scalar, ...]:
    """The code, scale and offset of one element, as f32."""
    column, size = Scalar(column.value, unsigned=True), _float_bytes(bits)

    def read_float(start: int) -> Scalar:
        """Little-endian, at any alignment."""
        pieces = (
            table.at(*row, column.like(start + n)).to(f"u{size}").binary("shl", 8 * n) for n in range(size)
        )
        return bitcast(reduce(Scalar.__or__, pieces), f"f{size}").to(np.float32)

    code = table.at(*row, column if bits == 8 else column / (8 // bits)).to(np.uint32)
    if bits < 8:
        code = code.binary("shr", (column.binary("rem", 8 // bits) * bits).to(np.uint32)) & (1 << bits) - 1
    return code.to(np.int32).to(np.float32), *(read_float(table.shape[-1] - n * size) for n in (2, 1))
