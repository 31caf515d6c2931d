"""Row-wise quantized embedding tables, and embedding bags.

A row is its codes, then a scale and an offset: f32 after 8-bit codes, f16 after narrower ones. Codes fill
each byte from its low end. A value is code × scale + offset.
"""

from collections.abc import Callable
from functools import partial, reduce
from types import MappingProxyType

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith, cf, math, tensor

from dialect_passes._ir.dtypes import element_type
from pipeline._frontends.generics import compare, convert, generate, index, loop, scalar, shape_of, to_index
from pipeline._frontends.torch_ops.operands import Lowering, option, optional_tensor
from pipeline._frontends.torch_values import tensor_type, to_builtin
from pipeline_errors import CompileError

_SUM, _MEAN = 0, 1


def _read_float(table: ir.Value, row: list[ir.Value], start: int, size: int) -> ir.Value:
    """A little-endian float of `size` bytes, at any alignment."""
    bits = np.dtype(f"i{size}")
    pieces = [
        arith.shli(
            convert(tensor.extract(table, [*row, index(start + each)]), bits, np.dtype(np.uint8)),
            scalar(8 * each, bits),
        )
        for each in range(size)
    ]
    return convert(arith.bitcast(element_type(f"f{size}"), reduce(arith.ori, pieces)), np.float32)


def _read_element(
    table: ir.Value, bits: int, row: list[ir.Value], column: ir.Value
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The code, scale and offset of one element, as f32."""
    width, size = shape_of(table)[-1], 4 if bits == 8 else 2
    per_byte = index(8 // bits)
    code = tensor.extract(table, [*row, column if bits == 8 else arith.divui(column, per_byte)])
    code = convert(code, np.int32, np.dtype(np.uint8))
    if bits < 8:
        shift = convert(arith.muli(arith.remui(column, per_byte), index(bits)), np.int32)
        code = arith.andi(arith.shrui(code, shift), scalar((1 << bits) - 1, np.int32))
    scale, offset = (_read_float(table, row, width - each * size, size) for each in (2, 1))
    return convert(code, np.float32), scale, offset


def _unpack(bits: int, op: ir.Operation) -> list[ir.Value]:
    table = to_builtin(op.operands[0])
    return [
        generate(*tensor_type(op.result), lambda at: math.fma(*_read_element(table, bits, at[:-1], at[-1])))
    ]


def _bag_bounds(offsets: ir.Value, bag: ir.Value, count: int) -> tuple[ir.Value, ir.Value]:
    """Where a bag starts and ends among `count` indices. Without an offset after it, it takes the rest."""
    last, following = index(shape_of(offsets)[0] - 1), arith.addi(bag, index(1))
    start = convert(tensor.extract(offsets, [bag]), np.int64)
    end = convert(tensor.extract(offsets, [arith.minui(following, last)]), np.int64)
    limit = scalar(count, np.int64)
    end = arith.select(compare("ult", bag, last), end, limit)
    cf.assert_(
        arith.andi(compare("ule", start, end), compare("ule", end, limit)),
        "the offsets of an embedding bag are out of range or out of order",
    )
    end = arith.minui(end, limit)
    return to_index(arith.minui(start, end)), to_index(end)


def _bag(bits: int, op: ir.Operation) -> list[ir.Value]:
    table, ids = to_builtin(op.operands[0]), to_builtin(op.operands[1])
    offsets, weights, remapping = (optional_tensor(op.operands[each]) for each in (2, 6, 7))
    mode, pruned = option(op.operands[4]), option(op.operands[5])
    if mode not in (_SUM, _MEAN):
        raise CompileError("only the modes sum and mean exist for quantized tables")
    # PyTorch marks a table as not pruned after all by the mapping [0].
    if not pruned or remapping is None or shape_of(remapping) == (1,):
        remapping = None

    def element(at: list[ir.Value]) -> ir.Value:
        bag, column = at
        if offsets is None:
            start, end, leading = index(0), index(shape_of(ids)[1]), [bag]
        else:
            (start, end), leading = _bag_bounds(offsets, bag, shape_of(ids)[0]), []

        def add_row(position: ir.Value, total: ir.Value) -> list[ir.Value]:
            row = to_index(tensor.extract(ids, [*leading, position]))
            keep: Callable[[ir.Value], ir.Value] = lambda value: value  # noqa: E731
            if remapping is not None:
                mapped = convert(tensor.extract(remapping, [row]), np.int32)
                present = compare("ne", mapped, scalar(-1, np.int32))
                row = to_index(arith.select(present, mapped, scalar(0, np.int32)))
                keep = lambda value: arith.select(present, value, total)  # noqa: E731
            code, scale, offset = _read_element(table, bits, [row], column)
            if weights is not None:
                weight = convert(tensor.extract(weights, [*leading, position]), np.float32)
                scale, offset = arith.mulf(scale, weight), arith.mulf(offset, weight)
            return [keep(math.fma(code, scale, arith.addf(total, offset)))]

        (total,) = loop(start, end, [scalar(0, np.float32)], add_row)
        if mode == _SUM:
            return total
        return arith.divf(total, convert(arith.maxui(arith.subi(end, start), index(1)), np.float32))

    return [generate(*tensor_type(op.result), element)]


_WIDTHS = {"byte": 8, "4bit": 4, "2bit": 2}
LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType(
    {f"quantized.embedding_bag_{name}_unpack": partial(_unpack, bits) for name, bits in _WIDTHS.items()}
    | {
        f"quantized.embedding_bag_{name}_rowwise_offsets": partial(_bag, bits)
        for name, bits in _WIDTHS.items()
    }
)
