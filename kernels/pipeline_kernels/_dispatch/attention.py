"""Recognises `softmax(f(q @ k)) @ v`, and puts it in the form that the attention kernel takes."""

from __future__ import annotations

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.predicates import compare
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.contraction import EXTENT, GUARDED_LOGITS, LOGITS, OPERAND, Contraction
from pipeline_kernels._analysis.index import ZERO, Point, variables
from pipeline_kernels._analysis.records import ROLE, set_text
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._dispatch.editing import PRIVATE, erase_dead_ops
from pipeline_kernels._dispatch.softmax import HIDDEN, Softmax, softmax
from pipeline_kernels._targets import Target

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


def form_attention(function: ir.Operation, target: Target) -> None:
    for number, mix in enumerate(Contraction.all_in(function)):
        # The kernel's loop takes two keys a step.
        if mix.sizes.depth <= 2 * target.max_loop_steps and (found := _match(mix)):
            with ir.InsertionPoint(mix.op), mix.op.location:
                _rewrite(mix, found, number)
    erase_dead_ops(function)


def _match(mix: Contraction) -> _Attention | None:
    batch, queries, width, groups, keys = mix.sizes
    if groups != 1 or width > _MAX_HEAD or type_of(mix.left) != "f32":
        return None
    b, m, n = point = variables("a", (batch, queries, keys))
    found = Softmax.match(Term(mix.left, (b, m, ZERO, n)), n)
    path = found and _path_to_scores(found.logits, point, _MAX_STEPS)
    scores = Contraction.of(path[-1].op) if path else None
    if not (found and path and scores) or type_of(scores.left) != "f32":
        return None
    sizes = scores.sizes
    fits = sizes[:4] == (batch, queries, keys, 1) and sizes.depth <= _MAX_HEAD
    return _Attention(point, found, scores, path) if fits else None


def _path_to_scores(term: Term, point: Point, steps: int) -> list[Term] | None:
    if Contraction.of(term.op):
        return [term] if term.element and term.element.point == point else None
    for operand in term.operands if steps else ():
        if operand.variables == term.variables and (rest := _path_to_scores(operand, point, steps - 1)):
            return [term, *rest]
    return None


def _rewrite(mix: Contraction, found: _Attention, number: int) -> None:
    point, shape = found.point, shape_of(found.scores.result)
    # The scores may have other readers. The kernel gets a copy of its own, which it never stores.
    scores = Term(found.scores.op.clone().result, point)
    set_text(scores.value.owner.operation, PRIVATE, str(number))

    def is_between(term: Term) -> bool:
        return not Contraction.of(term.op) and bool(_path_to_scores(term, point, _MAX_STEPS))

    extent = _extent(found.path, point, shape)
    terms = [found.softmax.logits, *([extent] if extent else [])]

    def formula(logit: ir.Value, *extents: ir.Value) -> ir.Value:
        logit = build.convert(logit, "f32")
        for each in extents:
            is_seen = compare("slt", build.convert(build.loop_index(2), "i32"), each)
            logit = build.apply("arith.select", is_seen, logit, build.scalar(float("-inf"), "f32"))
        return logit

    logits = materialize(terms, point, shape, "f32", formula, is_between)
    op = logits.owner.operation
    op.replace_uses_of_with(found.scores.result, scores.value)
    set_text(op, ROLE, GUARDED_LOGITS if found.softmax.guarded else LOGITS)
    if extent:
        op.attributes[EXTENT] = ir.IntegerAttr.get(ir.IndexType.get(), list(op.operands).index(extent.value))
    weights = Term(softmax(logits, 2, guarded=found.softmax.guarded), point)
    mix.op.operands[0] = materialize([weights], (*point[:2], ZERO, point[2]), shape_of(mix.left), "f32")
    set_text(mix.left.owner.operation, ROLE, OPERAND)


def _extent(path: list[Term], point: Point, shape: tuple[int, ...]) -> Term | None:
    """For each query, one past the last key that its mask shows. So a cache is read only where filled.

    A query that sees no key gets them all, since a softmax over equal logits is uniform.
    """
    step = next((term for term in path[:-1] if not term.match("arith.extf", "arith.truncf")), None)
    if step is None:
        return None
    below = path[path.index(step) + 1]
    others = [each for each in step.operands if each is not below]
    if step.name == "arith.select":
        shown_when = step.operands[1] is below
        if others[1].constant is None or others[1].constant > HIDDEN:
            return None
    elif step.name != "arith.addf":
        return None
    mask = others[0]
    if not mask.depends_on(point[2]) or _path_to_scores(mask, point, _MAX_STEPS):
        return None

    def candidate(value: ir.Value) -> ir.Value:
        if step.name == "arith.addf":
            is_shown = compare("ugt", build.convert(value, "f32"), build.scalar(HIDDEN, "f32"))
        else:
            is_shown = compare("eq", value, build.scalar(shown_when, "i1"))
        after = build.apply("arith.addi", build.convert(build.loop_index(2), "i32"), build.scalar(1, "i32"))
        return build.apply("arith.select", is_shown, after, build.scalar(0, "i32"))

    space = tuple(index if mask.depends_on(index) else ZERO for index in point)
    sizes = tuple(index.high + 1 for index in space)
    candidates, zeros = (
        materialize([mask], space, sizes, "i32", candidate),
        build.fill(sizes[:2], build.scalar(0, "i32")),
    )
    iterators = ["parallel", "parallel", "reduction"]
    (last,) = build.generic(
        [candidates], [zeros], [range(3), range(2)], lambda x, y: build.apply("arith.maxsi", x, y), iterators
    )

    def or_all(count: ir.Value) -> ir.Value:
        is_empty = compare("eq", count, build.scalar(0, "i32"))
        return build.apply("arith.select", is_empty, build.scalar(shape[2], "i32"), count)

    return Term(build.elementwise([last], "i32", or_all), space[:2])
