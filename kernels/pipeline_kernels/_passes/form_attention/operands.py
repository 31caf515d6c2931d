"""What attention's queries, keys and values are made from, and what that lets a GPU do with them."""

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.editing import before
from pipeline_ir.traversal import users
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.ops import VIEWS, Generic
from pipeline_kernels._analysis.split_halves import is_half
from pipeline_kernels._analysis.terms import Term, materialize

# A smaller factor may be what keeps an operand within range.
_LEAST_FACTOR = 1 / 16


def read_as_stored(scores: Contraction, mix: Contraction) -> None:
    """Moves constant factors to the scores and drops idle conversions. A cache would be copied for them."""
    factor = 1.0
    for op, n in ((scores.op, 0), (scores.op, 1), (mix.op, 1)):
        shape = shape_of(op.operands[n])
        term = whole = Term(op.operands[n], space := variables("stored", shape))
        if op == scores.op and (pair := term.match("arith.mulf")):
            # PyTorch's own comes as an f64.
            (scale,) = (number.constant for number in pair[1].match("arith.truncf") or pair[1:])
            if scale and _LEAST_FACTOR <= scale <= 1:
                term, factor = pair[0], factor * scale
        if (term := _source(term)) is not whole:
            with before(op):
                op.operands[n] = materialize([term], space, shape, "f32", lambda x: build.convert(x, "f32"))
            ROLE.set(op.operands[n].owner.operation, Role.OPERAND)
    if factor != 1:
        with ir.InsertionPoint.after(scores.op), scores.op.location:
            scaled = build.elementwise(
                [scores.result], "f32", lambda x: build.apply("arith.mulf", x, build.scalar(factor, "f32"))
            )
        scores.result.replace_all_uses_except(scaled, scaled.owner.operation)


def _source(term: Term) -> Term:
    """The same number, before any conversions that leave it as it is."""
    for operand in term.match("arith.extf", "arith.truncf"):
        source = _source(operand)
        if term.name == "arith.extf" or source.type == term.type:
            return source
    return term


def is_in_halves(attention: Attention) -> bool:
    """Whether the operands are f16 already, and the result is rounded as coarsely as the weights would be."""

    def is_rounded(op: ir.Operation) -> bool:
        if op.name not in VIEWS and not ((generic := Generic.of(op)) and generic.is_plain):
            return False
        return all(type_of(x) == "f16" or all(map(is_rounded, users(x))) for x in op.results)

    operands = (attention.scores.left, attention.scores.right, attention.values)
    return all(map(is_half, operands)) and all(map(is_rounded, users(attention.mix.result)))


def shared_heads(*operands: ir.Value) -> int:
    """The most batches in a row that have the same elements in each of the operands."""
    batches = shape_of(operands[0])[0]

    def is_shared(operand: ir.Value, heads: int) -> bool:
        group, head, *rest = variables("shared", (batches // heads, heads, *shape_of(operand)[1:]))
        terms = Term(operand, (group * heads + head, *rest)).walk(into=lambda _: True)
        return not any(x.depends_on(head) for x in terms if x.is_leaf or x.name == "linalg.index")

    divisors = (heads for heads in range(batches, 0, -1) if batches % heads == 0)
    return next(heads for heads in divisors if all(is_shared(operand, heads) for operand in operands))
