"""loop { Q(x) }  →  Q(x); loop { }, where x comes from outside the loop.

The other rewrites build where the quantize is, so they would pull the ops above it into every step.
"""

from torch_mlir import ir

from dialect_passes._moves.origins import loop_between
from dialect_passes._rewriting.pattern import Pattern, Replacement
from pipeline_ir.build import attributes_of, create
from pipeline_ir.casts import Quantize


def _match(op: ir.Operation) -> ir.Operation | None:
    return loop_between(op.operands[0], op) if Quantize.of(op) else None


def _rewrite(op: ir.Operation, loop: ir.Operation) -> Replacement:
    with ir.InsertionPoint(loop):
        return [create(op.name, op.result.type, list(op.operands), attributes_of(op))]


HOIST_OUT_OF_LOOP = Pattern(
    "hoist-out-of-loop", ("quant.qcast",), _match, _rewrite, "the quantize moved ahead of the loop"
)
