"""From attention's logits to the left operand of its second contraction, as its kernels compute that."""

import math

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.layout import round_up
from pipeline_ir.reductions import reduce_axis
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.attention import CHUNK, LOWEST, dealt_key
from pipeline_kernels._analysis.index import ZERO, variables
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._passes.common.softmax import exponential, rounded, softmax, with_row


def attention_weights(logits: ir.Value, *, guarded: bool, rounds: bool) -> ir.Value:
    """`[batch, query, 1, key]`. With `rounds`, they are rounded to f16."""
    batches, queries, keys = shape_of(logits)
    batch, query, key = point = variables("weight", (batches, queries, keys))
    weight = Term(softmax(logits, 2, guarded=guarded), point)
    space, shape = (batch, query, ZERO, key), (batches, queries, 1, keys)
    return materialize([weight], space, shape, "f32", rounded if rounds else lambda x: x)


def split_weights(logits: ir.Value, parts: int, *, rounds: bool) -> tuple[ir.Value, ir.Value, ir.Value]:
    """`[batch * parts, query, 1, position]`, not yet divided, and each part's largest logit and total."""
    batches, queries, keys = shape_of(logits)
    positions = round_up(keys, parts * CHUNK) // parts
    logits = tensors.pad_to(logits, (batches, queries, parts * positions), -math.inf)

    shape = (batches, queries, parts, positions)
    b, m, part, position = space = variables("split", shape)
    logits = materialize([Term(logits, (b, m, dealt_key(part, parts, position)), True)], space, shape, "f32")
    tops = reduce_axis(logits, 3, "arith.maximumf", LOWEST)
    weights = with_row(logits, 3, tops, exponential)
    totals = reduce_axis(weights, 3, "arith.addf")

    shape = (batches * parts, queries, 1, positions)
    b, m, _, position = space = variables("split", shape)
    weight = Term(weights, (b // parts, m, b % parts, position), True)
    return materialize([weight], space, shape, "f32", rounded if rounds else lambda x: x), tops, totals
