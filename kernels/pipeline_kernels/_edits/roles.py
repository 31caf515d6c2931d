"""A kernel computes a contraction or a softmax in its own way, and does not read their bodies."""

import itertools
import re
from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.equivalence import is_equivalent
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import functions_by_name, nested_ops, producer, top_level_ops
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.attention import is_logits
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._passes.common.attention import attention_ops
from pipeline_kernels._passes.common.editing import copy

# Where the keys are split, a later dispatch divides by the total. Guarded logits add the select.
_SOFTMAX = re.compile(
    r"arith.maximumf arith.subf math.exp( arith.addf( arith.divf( arith.cmpf arith.select)?)?)?"
)
_IGNORED = ("arith.constant", "arith.extf", "arith.truncf")


def role_problems(module: ir.Module) -> Iterator[str]:
    for function in functions_by_name(module).values():
        ops = top_level_ops(function)
        for position, op in enumerate(ops):
            if not (contraction := Contraction.of(op)):
                continue
            if not _is_sum_of_products(contraction):
                yield (
                    f"{describe_location(op.location)}: a contraction must sum its operands' products from "
                    "zero, in its five loops. Edit the IR before form-contractions"
                )
            elif (attention := attention_ops(op, ops[position + 1 :])) and not _has_softmax(attention):
                yield (
                    f"{describe_location(op.location)}: attention's logits must reach its second contraction "
                    "through a softmax. Edit the IR before form-attention"
                )


def _is_sum_of_products(contraction: Contraction) -> bool:
    *factors, start = contraction.op.operands
    scratch, models = ir.Module.create(), list[Contraction]()

    def body(*arguments: ir.Value) -> list[ir.Value]:
        models.append(Contraction.create(*map(copy, arguments)))
        return [models[0].result]

    with ir.InsertionPoint(scratch.body):
        build.define_function("model", [factor.type for factor in factors], body)
    given = dict(zip(models[0].op.operands, contraction.op.operands, strict=True))
    fill = producer(start, "linalg.fill")
    first = Term(fill.operands[0], ()) if fill else Term(start, variables("start", shape_of(start)))
    return first.constant == 0 and is_equivalent(models[0].op, contraction.op, given)


def _has_softmax(attention: list[ir.Operation]) -> bool:
    after_logits = list(itertools.dropwhile(lambda op: not is_logits(op), attention))[1:]
    steps = (step.name for op in after_logits[:-1] for step in nested_ops(op))
    arithmetic = (name for name in steps if name.startswith(("arith.", "math.")) and name not in _IGNORED)
    return bool(Contraction.of(attention[-1]) and _SOFTMAX.fullmatch(" ".join(arithmetic)))
