"""A kernel computes a contraction or attention's softmax in its own way, and does not read their bodies.

So each is built again here, as its pass builds it, and the two must be the same formula.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.equivalence import formula_of
from pipeline_ir.locations import describe_location
from pipeline_ir.predicates import predicate_name
from pipeline_ir.traversal import arguments_of, functions_by_name, producer, top_level_ops
from pipeline_kernels._analysis.attention import Attention, is_logits
from pipeline_kernels._analysis.contraction import Contraction, Factors
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._passes.common.attention import attention_ops
from pipeline_kernels._passes.common.editing import copy
from pipeline_kernels._passes.form_attention.weights import attention_weights, split_weights


def role_problems(module: ir.Module) -> Iterator[str]:
    for function in functions_by_name(module).values():
        ops, sound = top_level_ops(function), set[ir.Operation]()
        for position, op in enumerate(ops):
            if contraction := Contraction.of(op):
                if not _is_sum_of_products(contraction):
                    yield (
                        f"{describe_location(op.location)}: a contraction must sum its operands' products "
                        "from zero, in its five loops. Edit the IR before form-contractions"
                    )
                elif (members := attention_ops(op, ops[position + 1 :])) and _is_attention(members):
                    sound.update(members)
            elif is_logits(op) and op not in sound:
                yield (
                    f"{describe_location(op.location)}: attention must stay two contractions around a "
                    "softmax of these logits, which hide the keys that are not visible. "
                    "Edit the IR before form-attention"
                )


def _is_sum_of_products(contraction: Contraction) -> bool:
    operands = list(contraction.op.operands)[:-1]
    # In `x @ x.T`, one tensor is both operands.
    distinct = list(dict.fromkeys(operands))

    def model(*arguments: ir.Value) -> tuple[Sequence[ir.Value], Sequence[ir.Value]]:
        copies = list(map(copy, arguments))
        left, right, *rest = (copies[distinct.index(operand)] for operand in operands)
        given = iter(rest)
        own = Factors(*(factor and next(given) for factor in contraction.factors))
        return copies, [Contraction.create(left, right, own).result]

    return _formulas(distinct, [contraction.result]) == _model_formulas(distinct, model)


def _is_attention(members: list[ir.Operation]) -> bool:
    logits, mix = Generic.of(members[1]), Contraction.of(members[-1])
    if not (logits and mix and is_logits(logits.op)):
        return False
    attention = Attention(Contraction(members[0]), logits, mix)

    def model(given: ir.Value) -> tuple[Sequence[ir.Value], Sequence[ir.Value]]:
        if attention.parts > 1:
            return [given], split_weights(given, attention.parts, rounds=attention.rounds_weights)
        return [given], [
            attention_weights(given, guarded=attention.is_guarded, rounds=attention.rounds_weights)
        ]

    weights, *others = _model_formulas([logits.op.result], model)
    reductions = [op.result for op in members[2:-1] if (generic := Generic.of(op)) and generic.reduced]
    own_weights, *own_others = _formulas([logits.op.result], [mix.left, *reductions])
    # With split keys, the rows' maxima and totals are results of the kernel too.
    return own_weights == weights and (not others or own_others == others) and _hides_keys(attention)


def _hides_keys(attention: Attention) -> bool:
    """The kernel takes only the visible keys, so the logits of the others must be minus infinity."""
    arguments, tests = arguments_of(attention.logits.op), []
    loops, logit = variables("key", attention.logits.loop_sizes), attention.logits.yielded
    while (choice := producer(logit, "arith.select")) and Term(
        choice.operands[2], loops
    ).constant == -math.inf:
        test = producer(choice.operands[0], "arith.cmpi")
        if test and Term(test.operands[0], loops).variables == loops[2].variables:
            tests.append((predicate_name(test), test.operands[1]))
        logit = choice.operands[1]
    bounds = (("slt", attention.extent), ("sge", attention.first_key))
    return all((predicate, arguments[n]) in tests for predicate, n in bounds if n is not None)


def _formulas(inputs: Sequence[ir.Value], results: Sequence[ir.Value]) -> list[object]:
    leaves = {value: position for position, value in enumerate(inputs)}
    return [formula_of(result, leaves) for result in results]


def _model_formulas(
    inputs: Sequence[ir.Value], model: Callable[..., tuple[Sequence[ir.Value], Sequence[ir.Value]]]
) -> list[object]:
    """`model` builds in a scratch function, and returns what stands for the inputs there, and its results."""
    scratch, formulas = ir.Module.create(), []

    def body(*arguments: ir.Value) -> list[ir.Value]:
        formulas.extend(_formulas(*model(*arguments)))
        return []

    with ir.InsertionPoint(scratch.body):
        build.define_function("model", [value.type for value in inputs], body)
    return formulas
