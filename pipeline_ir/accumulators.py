"""Makes sums of narrow floats accumulate in f32, as they do in the frameworks.

    total = addf(total, mulf(a, b)) : f16     becomes     total = addf(total, mulf(extf a, extf b)) : f32

The result is rounded to its old type once, after the last step.
"""

from torch_mlir import ir

from pipeline_ir.build import apply, convert, elementwise
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.editing import retype
from pipeline_ir.traversal import body_of, has_one_user, nested_ops, producer


def widen_accumulators(root: ir.Operation) -> None:
    for op in nested_ops(root):
        if op.name == "linalg.generic" and len(op.results) == 1 and (addition := _narrow_sum(op)):
            _widen(op, addition)


def _narrow_sum(op: ir.Operation) -> ir.Operation | None:
    body = body_of(op)
    total = body.arguments[-1]
    addition = producer(body.operations[-1].operands[0], "arith.addf")
    reduces = "reduction" in str(op.attributes["iterator_types"])
    if (
        reduces
        and is_float(str(total.type))
        and bit_width(str(total.type)) < 32
        and addition
        and has_one_user(total)
        and has_one_user(addition.result)
    ):
        return addition if list(addition.operands).count(total) == 1 else None
    return None


def _widen(op: ir.Operation, addition: ir.Operation) -> None:
    total = body_of(op).arguments[-1]
    narrow = total.type
    term = next(operand for operand in addition.operands if operand != total)
    total.set_type(ir.F32Type.get())
    with ir.InsertionPoint(addition):
        if product := producer(term, "arith.mulf"):
            term = apply("arith.mulf", *(convert(factor, "f32") for factor in product.operands))
        addition.result.replace_all_uses_with(apply("arith.addf", total, convert(term, "f32")))
    addition.erase()
    with ir.InsertionPoint(op), op.location:
        start = elementwise([op.operands[-1]], "f32", lambda x: convert(x, "f32"))
    op.operands[len(op.operands) - 1] = start
    retype(op.result, start.type, lambda wide, _: elementwise([wide], narrow, lambda x: convert(x, narrow)))
