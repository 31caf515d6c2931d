"""Recognises `softmax(f(q @ k)) @ v`, and puts it in the form that the attention kernel takes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import FIRST_KEY, HEADS, KEPT, NO_CSE, ROLE, VISIBLE_KEYS
from pipeline_ir.attributes.records import Role
from pipeline_ir.editing import before
from pipeline_ir.sizes import Dim
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import ZERO, Point, variable, variables
from pipeline_kernels._analysis.masks import mask_of
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._kernels.attention.defaults import parts_for, prefers_matrices
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.common.softmax import Softmax
from pipeline_kernels._passes.form_attention.key_split import split_keys
from pipeline_kernels._passes.form_attention.operands import is_in_halves, read_as_stored, shared_heads
from pipeline_kernels._passes.form_attention.visible_keys import if_valid, visible_keys
from pipeline_kernels._passes.form_attention.weights import attention_weights

# A query and its result stay in registers.
_MAX_HEAD = 256
# How many ops may stand between the scores and the softmax.
_MAX_STEPS = 12


@dataclass(frozen=True)
class _Attention:
    """Terms are over `point`, which is `(batch, query, key)`."""

    point: Point
    softmax: Softmax
    scores: Contraction
    # From the logits down to the scores.
    path: list[Term]
    # How many of the keys are valid, where they have a range.
    keys: Dim | None


@entry_pass(
    needs="Contractions",
    leaves="Two contractions around a canonical softmax, whose input has the role `logits`",
    is_optional=True,
)
def form_attention(entry: ir.Operation, options: KernelOptions) -> None:
    """Recognise attention, so that one kernel computes it and never stores the scores."""
    weights: set[ir.Value] = set()
    for number, mix in enumerate(Contraction.all_in(entry)):
        found = _match(mix)
        # One contraction cannot be both the second of one attention and the first of the next.
        if not found or mix.sizes.depth > options.target.max_keys or found.scores.left in weights:
            continue
        if not options.target.simd_lanes:
            read_as_stored(found.scores, mix)
            found = _match(mix)
        if found:
            with before(mix.op):
                attention = _rewrite(mix, found, number, options)
                parts = parts_for(attention, options.target)
                result = split_keys(attention, parts) if parts > 1 else mix.op.clone().result
                mix.result.replace_all_uses_with(_blanked(result, found))
            weights.add(mix.left)
    erase_dead_ops(entry)


def _match(mix: Contraction) -> _Attention | None:
    batch, queries, width, groups, keys = mix.sizes
    if groups != 1 or width > _MAX_HEAD or type_of(mix.left) != "f32":
        return None
    b, m, n = point = variables("a", (batch, queries, keys))
    weights, limits = mask_of(mix.left)
    if [index for index, _ in limits] not in ([], [variables("mask", shape_of(weights))[3]]):
        return None
    valid = next((size for _, size in limits), None)
    found = Softmax.match(Term(weights, (b, m, ZERO, n)), n, [(n, size) for _, size in limits])
    path = found and _path_to_scores(found.logits, point, _MAX_STEPS)
    scores = Contraction.of(path[-1].op) if path else None
    if not (found and path and scores) or type_of(scores.left) != "f32" or found.logits.type == "f64":
        return None
    if KEPT.is_on(mix.op) or KEPT.is_on(scores.op):
        return None
    sizes = scores.sizes
    fits = sizes[:4] == (batch, queries, keys, 1) and sizes.depth <= _MAX_HEAD
    return _Attention(point, found, scores, path, valid) if fits else None


def _path_to_scores(term: Term, point: Point, steps: int) -> list[Term] | None:
    if Contraction.of(term.op):
        return [term] if term.element and term.element.point == point else None
    for operand in term.operands if steps else ():
        if operand.variables == term.variables and (rest := _path_to_scores(operand, point, steps - 1)):
            return [term, *rest]
    return None


def _blanked(result: ir.Value, found: _Attention) -> ir.Value:
    if found.softmax.blank is None:
        return result
    space = (*found.point[:2], variable("feature", shape_of(result)[2]))

    def formula(is_blank: ir.Value, element: ir.Value) -> ir.Value:
        return build.apply("arith.select", is_blank, build.scalar(0, "f32"), element)

    return materialize(
        [found.softmax.blank, Term(result, space, True)], space, shape_of(result), "f32", formula
    )


def _rewrite(mix: Contraction, found: _Attention, number: int, options: KernelOptions) -> Attention:
    point, shape = found.point, shape_of(found.scores.result)
    # The scores may have other readers. The kernel gets a copy of its own, which it never stores.
    scores = Term(found.scores.op.clone().result, point)
    NO_CSE.set(scores.value.owner.operation, number)

    def reads_scores(term: Term) -> bool:
        return bool(_path_to_scores(term, point, _MAX_STEPS))

    def is_between(term: Term) -> bool:
        return not Contraction.of(term.op) and reads_scores(term)

    visible = visible_keys(found.path, point, found.keys, reads_scores)
    terms = [found.softmax.logits, *filter(None, visible)]

    def formula(logit: ir.Value, *bounds: ir.Value) -> ir.Value:
        return if_valid(visible.hide_others(build.convert(logit, "f32"), *bounds), found.keys, -math.inf)

    logits = materialize(terms, point, shape, "f32", formula, is_between)
    op = logits.owner.operation
    op.replace_uses_of_with(found.scores.result, scores.value)
    ROLE.set(op, Role.GUARDED_LOGITS if found.softmax.guarded else Role.LOGITS)
    for attribute, bound in zip((VISIBLE_KEYS, FIRST_KEY), visible, strict=True):
        if bound:
            attribute.set(op, list(op.operands).index(bound.value))
    # A CPU's cache shares the keys as well, and its lanes are better spent on one head's features.
    heads = 1 if options.target.simd_lanes else shared_heads(found.scores.right, mix.right)
    if heads > 1:
        HEADS.set(op, heads)
    attention = Attention(Contraction(scores.value.owner.operation), Generic(op), mix)
    in_halves = prefers_matrices(attention, options.target) and (
        options.rounds_to_f16 or is_in_halves(attention)
    )
    mix.op.operands[0] = attention_weights(logits, guarded=found.softmax.guarded, rounds=in_halves)
    ROLE.set(mix.left.owner.operation, Role.OPERAND)
    return attention
