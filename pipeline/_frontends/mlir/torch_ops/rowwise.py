"""Row-wise quantized embedding tables.

A row is its codes, then a scale and an offset: f32 after 8-bit codes, f16 after narrower ones. Codes fill
each byte from its low end. A value is code × scale + offset.
"""

from functools import partial, reduce
from types import MappingProxyType

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith, math, tensor

from pipeline._frontends.common.torch_values import shape_and_dtype, to_builtin
from pipeline._frontends.mlir.torch_ops.operands import Lowering
from pipeline_ir.build import astype, generate, index, scalar
from pipeline_ir.dtypes import element_type
from pipeline_ir.values import shape_of

CODE_WIDTHS = (("byte", 8), ("4bit", 4), ("2bit", 2))


def _read_float(table: ir.Value, row: list[ir.Value], start: int, size: int) -> ir.Value:
    """A little-endian float of `size` bytes, at any alignment."""
    bits = np.dtype(f"i{size}")
    pieces = [
        arith.shli(
            astype(tensor.extract(table, [*row, index(start + each)]), bits, np.dtype(np.uint8)),
            scalar(8 * each, bits),
        )
        for each in range(size)
    ]
    return astype(arith.bitcast(element_type(f"f{size}"), reduce(arith.ori, pieces)), np.float32)


def read_element(
    table: ir.Value, bits: int, row: list[ir.Value], column: ir.Value
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The code, scale and offset of one element, as f32."""
    width, size = shape_of(table)[-1], 4 if bits == 8 else 2
    per_byte = index(8 // bits)
    code = tensor.extract(table, [*row, column if bits == 8 else arith.divui(column, per_byte)])
    code = astype(code, np.int32, np.dtype(np.uint8))
    if bits < 8:
        shift = astype(arith.muli(arith.remui(column, per_byte), index(bits)), np.int32)
        code = arith.andi(arith.shrui(code, shift), scalar((1 << bits) - 1, np.int32))
    scale, offset = (_read_float(table, row, width - each * size, size) for each in (2, 1))
    return astype(code, np.float32), scale, offset


def _unpack(bits: int, op: ir.Operation) -> list[ir.Value]:
    table = to_builtin(op.operands[0])
    return [
        generate(
            *shape_and_dtype(op.result), lambda at: math.fma(*read_element(table, bits, at[:-1], at[-1]))
        )
    ]


LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType(
    {f"quantized.embedding_bag_{name}_unpack": partial(_unpack, bits) for name, bits in CODE_WIDTHS}
)
