"""A tensor of f32 that is kept as f16, without f16's limit of 65,504.

    %halves, %overflow = split(%x)    each element rounded to f16, and those past the limit as they are
    %y = join(%halves, %overflow)     the half, or the overflow where the half is infinite

The overflow is zero almost everywhere, and nothing uses its zeros. So a kernel need not store them.
"""

from torch_mlir import ir

from pipeline_ir.attributes import JOIN_HALVES, SPLIT_HALVES
from pipeline_ir.traversal import producer, top_level_ops
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.terms import Term


def is_half(tensor: ir.Value) -> bool:
    """Whether its elements are f16s that were only widened, and so need no such care."""
    term = Term(tensor, variables("half", shape_of(tensor)))
    return [source.type for source in term.match("arith.extf")] == ["f16"]


def is_overflow(value: ir.Value) -> bool:
    op = producer(value)
    return op is not None and SPLIT_HALVES.is_on(op) and value == op.results[1]


def joined_halves(function: ir.Operation) -> dict[ir.Value, ir.Value]:
    """The halves of each tensor that is joined in a dispatch."""
    return {op.result: op.operands[0] for op in top_level_ops(function) if JOIN_HALVES.is_on(op)}
