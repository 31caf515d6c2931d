"""Products of integers, where the bytes of a word are different channels and so belong to different sums."""

from pipeline_ir.dtypes import bit_width
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._codegen import scalars
from pipeline_kernels._codegen.lowering import packed_dot
from pipeline_kernels._codegen.registers import BitField, Reg


def dot_of_bytes(x: Reg, weight: Reg) -> Reg:
    """The input stays in its word, and the weight's word has zeros at the other three bytes."""
    (word, place, *_), (weights, own, *_) = map(_byte_of, (x, weight))
    moved = weights << place - own if place >= own else weights >> own - place
    return packed_dot(word, moved & 0xFF << place)


def _byte_of(value: Reg) -> BitField:
    return value.field if value.field and value.field.bits == 8 else BitField(value, 0, 8)


def as_float(value: Reg) -> Reg:
    """An integer is unpacked anew from its word, so that padding takes one select for all four bytes."""
    if value.kind == "f32":
        return value
    if (field := value.field) and field.signed:
        value = scalars.sign_extend(field.word >> field.shift, field.bits)
        value.field = field
    return scalars.single(scalars.convert(value, "i32", "f32"))


def are_exact_as_floats(contraction: Contraction) -> bool:
    """Whether its operands are integers, and no sum of theirs passes the 24 bits of an f32."""
    left, right = (Term(x, variables("p", shape_of(x))) for x in (contraction.left, contraction.right))
    steps = contraction.sizes.groups * contraction.sizes.depth
    return contraction.product_type == "i32" and _most(left) * _most(right) * steps <= 1 << 24


def _most(term: Term) -> int:
    """A bound on the magnitude of an integer, such as a code less its zero point."""
    bound = 1 << bit_width(term.type) - 1
    if term.constant is not None:
        return abs(int(term.constant))
    if term.name == "arith.extui":
        return 1 << bit_width(term.operands[0].type)
    parts = term.match("arith.addi", "arith.subi", "arith.extsi")
    return min(bound, sum(map(_most, parts))) if parts else bound
