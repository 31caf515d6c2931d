"""y = DQ(x); loop { matmul(y, w) }  →  loop { matmul(DQ(x), w) }, and likewise for a branch.

A matmul or a convolution reads the codes in place, but only those of a dequantize in its own block.
"""

from torch_mlir import ir

from dialect_passes._moves.origins import leads_to_contraction
from dialect_passes._rewriting.pattern import Pattern, Replacement
from pipeline_ir.casts import Dequantize, dequantize
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.remembering import forget_ops

# The dequantize, and the ops and operands that read it.
Match = tuple[Dequantize, list[tuple[ir.Operation, int]]]


def _match(op: ir.Operation) -> Match | None:
    uses = [(use.owner.operation, use.operand_number) for use in op.result.uses]
    inner = [
        (user, operand)
        for user, operand in uses
        if user.block != op.block and user.parent.name in CONTROL_OPS and leads_to_contraction(user, operand)
    ]
    return (cast, inner) if inner and (cast := Dequantize.of(op)) else None


def _rewrite(op: ir.Operation, match: Match) -> Replacement:
    cast, uses = match
    for user, operand in uses:
        with ir.InsertionPoint(user):
            user.operands[operand] = dequantize(cast.codes(), cast.parameters)
    forget_ops()
    return {op: None}


SINK_INTO_REGION = Pattern(
    "sink-into-region", ("quant.dcast",), _match, _rewrite, "the dequantize joined its matmul or convolution"
)
