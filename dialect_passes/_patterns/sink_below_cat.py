"""cat(DQ(a), DQ(b))  →  DQ(cat(a, b)), where the parameters are equal or line up along the cat's axis."""

from dataclasses import dataclass, replace

import numpy as np
from torch_mlir import ir

from dialect_passes._moves.cat import Cat
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.casts import Dequantize, dequantize
from pipeline_ir.dtypes import is_float
from pipeline_ir.quantization import Quantization
from pipeline_ir.sizes.dynamic import DYNAMIC
from pipeline_ir.traversal import producer


@dataclass(frozen=True)
class _Match:
    casts: list[Dequantize]
    cat: Cat
    parameters: Quantization


def _match(op: ir.Operation) -> _Match | Declined | None:
    cat = Cat.of(op)
    if cat is None or not cat.parts or not all(producer(value, "quant.dcast") for value, _ in cat.parts):
        return None
    casts = [cast for value, _ in cat.parts if (cast := Dequantize.of(producer(value)))]
    joined = _join(cat, [cast.parameters for cast in casts]) if len(casts) == len(cat.parts) else None
    if joined is None or (is_float(joined.storage) and joined.axes):
        return Declined("the cat's inputs have different parameters")
    return _Match(casts, cat, joined)


def _join(cat: Cat, parts: list[Quantization]) -> Quantization | None:
    first = parts[0]
    if not all(cat.keeps_blocks(q, value) for q, (value, _) in zip(parts, cat.parts, strict=True)):
        return None
    if cat.dim not in first.axes:
        return first if all(q == first for q in parts) else None
    grids = {(*q.scales.shape[: cat.dim], 0, *q.scales.shape[cat.dim + 1 :]) for q in parts}
    if len(grids) > 1 or not all(cat.dim in q.axes for q in parts):
        return None
    blocks = {
        q.block(cat.dim, value.type.shape[cat.dim]) for (value, _), q in zip(cat.parts, parts, strict=True)
    }
    scales = np.concatenate([q.scales for q in parts], cat.dim)
    joined = replace(first, scales=scales, zeros=np.concatenate([q.zeros for q in parts], cat.dim))
    if DYNAMIC in (value.type.shape[cat.dim] for value, _ in cat.parts):
        # Such an input is as long as its list of scales.
        return joined if blocks == {1} else None
    return joined if len(blocks) == 1 and cat.split(joined) == parts else None


def _rewrite(_: ir.Operation, match: _Match) -> Replacement:
    return [dequantize(match.cat.join([cast.codes() for cast in match.casts]), match.parameters)]


SINK_BELOW_CAT = Pattern("sink-below-cat", ("tensor.concat",), _match, _rewrite, "the cat now joins codes")
