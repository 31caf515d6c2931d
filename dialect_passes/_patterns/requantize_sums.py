"""Q(clamp(sums × scales + bias))  →  one generic from the i32 sums to codes.

In fixed point it also takes every other Q of what is linear in codes, such as a residual sum or a requantize.
"""

from dataclasses import dataclass
from functools import partial

from torch_mlir import ir

from dialect_passes._integers.linear import Linear, read_linear
from dialect_passes._integers.requantize import Requantize
from dialect_passes._quant.arithmetic import REQUANTIZE, ElementFunction, evaluate
from dialect_passes._quant.dissolved import Dissolved, read_dissolved_quantize
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.casts import Quantize
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.traversal import producer


@dataclass(frozen=True)
class _Match:
    floats: Linear
    formula: ElementFunction


def _match(op: ir.Operation, *, fixed_point: bool) -> _Match | Declined | None:
    found: Dissolved | Declined | None = None
    if cast := Quantize.of(op):
        found = Dissolved(cast.source, cast.parameters)
    elif op.name == "linalg.generic" and len(op.results) == 1:
        found = read_dissolved_quantize(op.result, of_tensor=False)
    if not isinstance(found, Dissolved):
        return found
    floats, q = read_linear(found.source), found.parameters
    if isinstance(floats, Declined):
        is_input = cast and producer(cast.source) is None
        return Declined(f"it stays in floats: {floats.reason}") if fixed_point and not is_input else None
    if not any(fixed_point or term.is_sum for term in floats.terms):
        return None
    if is_float(q.storage) or bit_width(q.storage) > 16:
        return Declined(f"its codes are {q.storage}")
    requantize = Requantize.of(floats, q, op.result)
    if not requantize.is_finite:
        return Declined("its constants are not finite")
    formula = requantize.in_fixed_point() if fixed_point else requantize.in_floats()
    return _Match(floats, formula) if formula else Declined("its factors need more than 64 bits")


def _rewrite(op: ir.Operation, match: _Match) -> Replacement:
    codes = evaluate(match.formula, *(term.build() for term in match.floats.terms), doc=REQUANTIZE)
    return cast.replaced_by(codes) if (cast := Quantize.of(op)) else [codes]


REQUANTIZE_SUMS = Pattern(
    "requantize-sums",
    ("quant.qcast",),
    partial(_match, fixed_point=False),
    _rewrite,
    "the sums become codes in one step",
)
FIXED_POINT = Pattern(
    "fixed-point",
    ("quant.qcast", "linalg.generic"),
    partial(_match, fixed_point=True),
    _rewrite,
    "the codes are now computed in integers alone",
)
