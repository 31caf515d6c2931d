"""The arithmetic of Q or DQ, in one elementwise op or several  →  the quant op."""

from torch_mlir import ir

from dialect_passes._moves.origins import origins
from dialect_passes._quant.dissolved import Dissolved, read_dissolved_dequantize, read_dissolved_quantize
from dialect_passes._rewriting.pattern import Declined, Pattern
from pipeline_ir.casts import dequantize, quantize
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.traversal import producer

# A larger table in a type is slow to build, to compare and to print.
_MOST_SCALES = 1 << 16
_ELEMENTWISE = ("linalg.generic", "linalg.map")


def _match_quantize(op: ir.Operation) -> Dissolved | Declined | None:
    return _raisable(read_dissolved_quantize(op.result)) if len(op.results) == 1 else None


def _match_dequantize(op: ir.Operation) -> Dissolved | Declined | None:
    found = _raisable(read_dissolved_dequantize(op.result)) if len(op.results) == 1 else None
    if not isinstance(found, Dissolved):
        return found
    is_weight = all(producer(origin, "arith.constant") for origin in origins(found.source))
    if is_weight and len(found.parameters.axes) > 1:
        return Declined("the scales of blocked weights are better left as operands")
    if found.source in list(op.operands):
        return found
    # Spread over several ops, this may be ordinary arithmetic on indices, or weights that no rewrite helps.
    return None if is_weight or bit_width(found.parameters.storage) > 16 else found


def _raisable(found: Dissolved | Declined | None) -> Dissolved | Declined | None:
    if not isinstance(found, Dissolved):
        return found
    if is_float(found.parameters.storage):
        return Declined(f"quant.scast does not take {found.parameters.storage} codes")
    if found.parameters.scales.size > _MOST_SCALES:
        return Declined("its table of scales is too large for a type")
    return found


RAISE_QUANTIZE = Pattern(
    "raise-quantize",
    _ELEMENTWISE,
    _match_quantize,
    lambda _, found: [quantize(found.source, found.parameters, rounding=found.rounding)],
    "arithmetic became a quantize",
)
RAISE_DEQUANTIZE = Pattern(
    "raise-dequantize",
    _ELEMENTWISE,
    _match_dequantize,
    lambda _, found: [dequantize(found.source, found.parameters)],
    "arithmetic became a dequantize",
)
