"""Embedding bags. Each element loops over its own bag, so the time is that of the rows that are read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith, cf, math

from pipeline._frontends.common.torch_values import shape_and_dtype, to_builtin
from pipeline._frontends.mlir.torch_ops.operands import Lowering, option, optional_tensor
from pipeline._frontends.mlir.torch_ops.rowwise import CODE_WIDTHS, read_element
from pipeline_errors import CompileError
from pipeline_ir.build import astype, empty, extract, for_loop, generate, index, scalar, to_index
from pipeline_ir.dtypes import type_name
from pipeline_ir.predicates import compare
from pipeline_ir.traversal import is_used
from pipeline_ir.values import shape_of

_MEAN, _MAX = 1, 2


@dataclass(frozen=True)
class _Bags:
    # One row of ids for each bag, or all ids in a row that `offsets` divides.
    ids: ir.Value
    offsets: ir.Value | None
    weights: ir.Value | None

    def fold(
        self, bag: ir.Value, initial: list[ir.Value], step: Callable[..., list[ir.Value]]
    ) -> list[ir.Value]:
        """Applies `step(id, weight or None, *carried)` to each entry of a bag."""
        if self.offsets is None:
            start, end, leading = index(0), index(shape_of(self.ids)[1]), [bag]
        else:
            (start, end), leading = _bounds(self.offsets, bag, shape_of(self.ids)[0]), []
        if 0 in shape_of(self.ids):
            return initial

        def body(position: ir.Value, *carried: ir.Value) -> list[ir.Value]:
            at = [*leading, position]
            weight = None if self.weights is None else astype(extract(self.weights, at), np.float32)
            return step(to_index(extract(self.ids, at)), weight, *carried)

        return for_loop(start, end, initial, body)


def _bounds(offsets: ir.Value, bag: ir.Value, count: int) -> tuple[ir.Value, ir.Value]:
    """Where a bag starts and ends among `count` ids. Without an offset after it, it takes the rest."""
    last, following = index(shape_of(offsets)[0] - 1), arith.addi(bag, index(1))
    start = astype(extract(offsets, [bag]), np.int64)
    end = astype(extract(offsets, [arith.minui(following, last)]), np.int64)
    limit = scalar(count, np.int64)
    end = arith.select(compare("ult", bag, last), end, limit)
    in_order = arith.andi(compare("ule", start, end), compare("ule", end, limit))
    cf.assert_(in_order, "the offsets of an embedding bag are out of range or out of order")
    end = arith.minui(end, limit)
    return to_index(arith.minui(start, end)), to_index(end)


def _rowwise_bag(bits: int, op: ir.Operation) -> list[ir.Value]:
    """Always a sum: PyTorch's kernels take a `mode` and ignore it."""
    table, ids = to_builtin(op.operands[0]), to_builtin(op.operands[1])
    offsets, weights, mapping = (optional_tensor(op.operands[each]) for each in (2, 6, 7))
    bags = _Bags(ids, offsets if len(shape_of(ids)) == 1 else None, weights)
    # The mapping [0] marks a table that was not pruned after all.
    pruned = option(op.operands[5]) and mapping is not None and shape_of(mapping) != (1,)

    def add_row(column: ir.Value, row: ir.Value, weight: ir.Value | None, total: ir.Value) -> list[ir.Value]:
        present = scalar(True, np.bool_)
        if pruned and mapping is not None:
            mapped = astype(extract(mapping, [row]), np.int32)
            present = compare("ne", mapped, scalar(-1, np.int32))
            row = to_index(arith.select(present, mapped, scalar(0, np.int32)))
        code, scale, offset = read_element(table, bits, [row], column)
        if weight is not None:
            scale, offset = arith.mulf(scale, weight), arith.mulf(offset, weight)
        return [arith.select(present, math.fma(code, scale, arith.addf(total, offset)), total)]

    def element(at: list[ir.Value]) -> ir.Value:
        return bags.fold(at[0], [scalar(0, np.float32)], partial(add_row, at[1]))[0]

    return [generate(*shape_and_dtype(op.result), element)]


def _float_bag(op: ir.Operation) -> list[ir.Value]:
    """The table may itself be a dequantized one, of which only the rows that are read get computed."""
    if any(is_used(result) for result in list(op.results)[1:]):
        raise CompileError("the results that serve only the gradient are not supported")
    table, ids, offsets = (to_builtin(op.operands[each]) for each in range(3))
    bags, mode = _Bags(ids, offsets, optional_tensor(op.operands[6])), option(op.operands[4])
    padding, (shape, dtype) = option(op.operands[8]), shape_and_dtype(op.results[0])
    if padding is not None and padding < 0 and op.name == "torch.aten.embedding_bag.padding_idx":
        # Only this op counts it from the end. To the others, -1 means none.
        padding += shape_of(table)[0]
    wide = np.promote_types(dtype, np.float32)

    def add_row(
        column: ir.Value, row: ir.Value, weight: ir.Value | None, total: ir.Value, count: ir.Value
    ) -> list[ir.Value]:
        value = astype(extract(table, [row, column]), wide)
        if mode == _MAX:
            new = arith.select(compare("eq", count, scalar(0, np.int32)), value, arith.maximumf(total, value))
        else:
            new = arith.addf(total, value if weight is None else arith.mulf(value, astype(weight, wide)))
        counted = arith.addi(count, scalar(1, np.int32))
        if padding is None or padding < 0:
            return [new, counted]
        skipped = compare("eq", row, index(padding))
        return [arith.select(skipped, total, new), arith.select(skipped, count, counted)]

    def element(at: list[ir.Value]) -> ir.Value:
        first = astype(extract(offsets, [index(0)]), np.int64)
        cf.assert_(compare("eq", first, scalar(0, np.int64)), "an embedding bag's first offset must be 0")
        total, count = bags.fold(at[0], [scalar(0, wide), scalar(0, np.int32)], partial(add_row, at[1]))
        if mode == _MEAN:
            total = arith.divf(total, astype(arith.maxui(count, scalar(1, np.int32)), wide))
        return astype(total, dtype)

    unused = [shape_and_dtype(result) for result in list(op.results)[1:]]
    return [generate(shape, dtype, element), *(empty(sizes, type_name(each)) for sizes, each in unused)]


_FLOAT_BAGS = ("aten._embedding_bag", "aten._embedding_bag_forward_only", "aten.embedding_bag.padding_idx")
LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType(
    {
        **dict.fromkeys(_FLOAT_BAGS, _float_bag),
        **{
            f"quantized.embedding_bag_{name}_rowwise_offsets": partial(_rowwise_bag, bits)
            for name, bits in CODE_WIDTHS
        },
    }
)
