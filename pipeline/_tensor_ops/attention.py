"""Scaled dot-product attention, for the .mlir files in which it is still one op."""

import math

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith

from pipeline_ir import build
from pipeline_ir.build import astype, broadcast_indexing, elementwise, scalar
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.values import shape_of

F32 = np.float32


def attention(
    query: ir.Value, key: ir.Value, value: ir.Value, mask: ir.Value | None, scale: float | None
) -> ir.Value:
    """Leading dimensions broadcast. A mask is added, or as booleans says what is seen. A blind row is 0."""
    factor = 1 / math.sqrt(shape_of(query)[-1]) if scale is None else scale

    def scaled(score: ir.Value, bias: ir.Value | None = None) -> ir.Value:
        score = arith.mulf(score, scalar(factor, F32))
        if bias is None:
            return score
        if isinstance(bias.type, ir.IntegerType):
            return arith.select(bias, score, scalar(-math.inf, F32))
        return arith.addf(score, astype(bias, F32))

    def zero_for_nan(weight: ir.Value) -> ir.Value:
        return arith.select(arith.cmpf(arith.CmpFPredicate.UNO, weight, weight), scalar(0, F32), weight)

    scores = elementwise(
        [_product(query, key, transposed=True), *([] if mask is None else [mask])], F32, scaled
    )
    last = {"dimension": build.i64_attribute(scores.type.rank - 1)}
    weights = build.create("linalg.softmax", scores.type, [scores, build.empty_like(scores, "f32")], last)
    result, dtype = (
        _product(elementwise([weights], F32, zero_for_nan), value),
        dtype_of(query.type.element_type),
    )
    return result if dtype == F32 else elementwise([result], dtype, lambda each: astype(each, dtype))


def _product(left: ir.Value, right: ir.Value, *, transposed: bool = False) -> ir.Value:
    batch = np.broadcast_shapes(shape_of(left)[:-2], shape_of(right)[:-2])
    row, column, depth = range(len(batch), len(batch) + 3)
    maps = [
        [*broadcast_indexing(shape_of(left)[:-2], batch), row, depth],
        [
            *broadcast_indexing(shape_of(right)[:-2], batch),
            *((column, depth) if transposed else (depth, column)),
        ],
        [*range(len(batch)), row, column],
    ]
    zeros = build.fill(
        [*batch, shape_of(left)[-2], shape_of(right)[-2 if transposed else -1]], scalar(0, F32)
    )

    def body(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        return arith.addf(total, arith.mulf(astype(a, F32), astype(b, F32)))

    return build.generic([left, right], [zeros], maps, body, ["parallel"] * depth + ["reduction"])[0]
