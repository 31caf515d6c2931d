"""Writes the Q and DQ ops.

Where a tensor has a scale for each channel, a layer still reads its codes with one scale, the largest, so
that it can sum in integers. Its weights make up the difference. That is SmoothQuant, with no op of its own:

    x -> Q(scales) -> codes -> DQ(largest) -> matmul with weights * scales / largest
                            -> DQ(scales)  -> any other reader
"""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

import ml_dtypes
import numpy as np
from torch_mlir import ir

from dialect_passes._quantizer.static.groups import Group
from dialect_passes._quantizer.static.inputs import Input
from dialect_passes._quantizer.static.ranges import Range
from dialect_passes._quantizer.storing import takes_f32
from pipeline_ir import build
from pipeline_ir.casts import Rounding, dequantize, quantize
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import before
from pipeline_ir.quantization import Quantization
from pipeline_ir.traversal import asks_size, producer
from pipeline_ir.values import type_of


def parameters_of(
    group: Group, chosen: Range, gains: Mapping[ir.Value, float]
) -> dict[ir.Value, Quantization]:
    """With scales that the tensors' types hold exactly, and whose reciprocals are finite."""
    least = float(np.finfo(np.float32).smallest_normal) * max(gains.values())
    scales = np.maximum(chosen.scales, least).astype(np.float32)
    for dtype in map(dtype_of, sorted(set(map(type_of, group.values)))):
        scales = np.maximum(scales.astype(dtype), ml_dtypes.finfo(dtype).smallest_subnormal).astype(
            np.float32
        )
    parameters = {}
    for value in group.values:
        grid = scales.reshape(()) if scales.size == 1 else scales[group.channels(value)]
        if grid.ndim:
            grid = grid.reshape(
                [-1 if axis == group.places[value].axis else 1 for axis in range(value.type.rank)]
            )
        parameters[value] = Quantization.make(
            "i8", grid / gains[value], chosen.zero, expressed=type_of(value)
        )
    return parameters


def write_casts(
    parameters: Mapping[ir.Value, Quantization], rounded: Collection[ir.Value], inputs: Iterable[Input]
) -> list[ir.Value]:
    """Every reader of `rounded` gets its codes, and so do the layers. Returns what may now be unused."""
    codes: dict[ir.Value, ir.Value] = {}
    unused = []

    def rounding(value: ir.Value) -> ir.Value:
        # A product is cheaper than an exact quotient.
        return quantize(value, parameters[value], rounding=Rounding.RECIPROCAL)

    def codes_of(value: ir.Value) -> ir.Value:
        if value not in codes:
            with _after(value), value.location:
                codes[value] = rounding(value)
        return codes[value]

    for value in rounded:
        uses = [(use.owner.operation, use.operand_number) for use in value.uses]
        with _after(codes_of(value)), value.location:
            unused.append(dequantize(codes[value], parameters[value]))
        for op, operand in uses:
            if not asks_size(op):
                op.operands[operand] = unused[-1]
    for found in inputs:
        op, value = found.reader.op, found.value
        unused.append(op.operands[found.operand])
        with before(op):
            # A tensor that only a branch needs as codes is rounded in there.
            is_shared = value in codes or _block_of(value) == op.block
            _connect(found, codes_of(value) if is_shared else rounding(value), parameters[value])
    return unused


def _connect(found: Input, codes: ir.Value, own: Quantization) -> None:
    """In f32 whatever the model's type, since a kernel cannot sum codes whose floats are rounded."""
    op, operand = found.reader.op, found.operand
    floats = dequantize(codes, Quantization.make(own.storage, own.scales.max(), own.zeros.max()))
    for move in found.path:
        floats = move.replay(floats, None if move.filler is None else build.scalar(move.filler, "f32"))
    if own.expressed != "f32" and not takes_f32(op, operand):
        floats = build.elementwise([floats], own.expressed, partial(build.convert, element=own.expressed))
    op.operands[operand] = floats


def _after(value: ir.Value) -> ir.InsertionPoint:
    op = producer(value)
    return ir.InsertionPoint.at_block_begin(value.owner) if op is None else ir.InsertionPoint.after(op)


def _block_of(value: ir.Value) -> ir.Block:
    op = producer(value)
    return value.owner if op is None else op.block
