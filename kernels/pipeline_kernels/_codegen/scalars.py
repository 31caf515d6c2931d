"""The `arith` and `math` dialects, for every element type, on 32-bit registers.

A narrow integer is held sign-extended, a narrow float as the f32 of the same value, and an i64, an index or
an f64 in two words.
"""

import operator
from collections.abc import Callable, Sequence

from pipeline_ir.dtypes import Array, bit_width, is_float
from pipeline_ir.predicates import predicate_name
from pipeline_kernels._codegen import codes, floats
from pipeline_kernels._codegen.bodies import ScalarOp
from pipeline_kernels._codegen.doubles import Double
from pipeline_kernels._codegen.functions import EXTREMES, FUNCTIONS, divide
from pipeline_kernels._codegen.registers import Kind, Reg, RegisterBuilder
from pipeline_kernels._codegen.short_integers import result_span
from pipeline_kernels._codegen.wide import Short, Wide

Scalar = Reg | Wide | Double

_LONG = ("i64", "index")

_FLOAT_OPS: dict[str, Callable[..., Scalar]] = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": divide,
    **FUNCTIONS,
}
# These give one of their operands, or its negation, so there is nothing to round.
_FLOAT_CHOICES: dict[str, Callable[..., Scalar]] = {"arith.negf": operator.neg, **EXTREMES}
_BITWISE = ("arith.andi", "arith.ori", "arith.xori")
_EXTREMES = {"arith.maxsi": "sgt", "arith.minsi": "slt", "arith.maxui": "ugt", "arith.minui": "ult"}
_RING: dict[str, Callable[..., Scalar]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "math.absi": abs,
}
_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")
_DIVISIONS = tuple(
    f"arith.{x}" for x in ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui")
)
_SIGNED_CASTS = tuple(
    f"arith.{x}" for x in ("extsi", "trunci", "index_cast", "sitofp", "fptosi", "extf", "truncf")
)
_UNSIGNED_CASTS = tuple(f"arith.{x}" for x in ("extui", "index_castui", "uitofp", "fptoui"))

SUPPORTED = frozenset(
    (
        *(*_FLOAT_OPS, *_FLOAT_CHOICES, *_BITWISE, *_EXTREMES, *_RING, *_SHIFTS, *_DIVISIONS),
        *(*_SIGNED_CASTS, *_UNSIGNED_CASTS, "math.ctlz", "math.fpowi", "math.ipowi"),
        *("arith.bitcast", "arith.cmpf", "arith.cmpi", "arith.select"),
    )
)


def kinds_of(element: str) -> list[Kind]:
    """The registers that hold one element."""
    if bit_width(element) == 64:
        return ["i32", "i32"]
    return ["f32" if is_float(element) else "i1" if element == "i1" else "i32"]


def to_registers(scalars: Sequence[Scalar]) -> list[Reg]:
    bits = (x.bits if isinstance(x, Double) else x for x in scalars)
    return [reg for x in bits for reg in (x.words if isinstance(x, Wide) else (x,))]


def from_registers(registers: Sequence[Reg], elements: Sequence[str]) -> list[Scalar]:
    rest = iter(registers)
    return [
        from_bits(Wide(next(rest), next(rest)), element) if bit_width(element) == 64 else next(rest)
        for element in elements
    ]


def is_in_scope(scalar: Scalar) -> bool:
    """Whether it can still be used: the loop or the branch that computed it has not ended."""
    bits = scalar.bits if isinstance(scalar, Double) else scalar
    registers = [bits.low] if isinstance(bits, Short) else to_registers([bits])
    return all(register.scope.is_open for register in registers)


def single(scalar: Scalar) -> Reg:
    """A scalar of a type that is known to take one register."""
    assert isinstance(scalar, Reg)
    return scalar


def constant(b: RegisterBuilder, value: Array | float, element: str) -> Scalar:
    if element == "f64":
        return Double.of(b, float(value))
    if element in _LONG:
        return Wide.constant(b, int(value))
    return b.constant(float(value) if is_float(element) else int(value), kinds_of(element)[0])


def select(condition: Reg, chosen: Scalar, otherwise: Scalar) -> Scalar:
    if isinstance(chosen, Wide) and isinstance(otherwise, Wide):
        return chosen.where(condition, otherwise)
    if isinstance(chosen, Double) and isinstance(otherwise, Double):
        return Double(chosen.bits.where(condition, otherwise.bits))
    yes, no = single(chosen), single(otherwise)
    result = condition.select(yes, no)
    if (field := yes.field) and no.constant is not None and result not in (yes, no):
        if yes.kind == "i32" and field.bits == 8 and -128 <= no.constant < 128:
            result.field = field._replace(word=condition.select(field.word, codes.every_byte(no.constant)))
        elif yes.kind == "f32" and repr(no.constant) == "0.0":
            result.field = field._replace(word=condition.select(field.word, 0))
    return result


def sign_extend(word: Reg, bits: int) -> Reg:
    return word << 32 - bits >> 32 - bits if bits < 32 else word


def evaluate(step: ScalarOp, operands: Sequence[Scalar]) -> Scalar:
    """One op of `SUPPORTED`."""
    name, source, target = step.name, step.input_types[0], step.types[0]
    if name == "arith.select":
        return select(single(operands[0]), operands[1], operands[2])
    if name in _SIGNED_CASTS or name in _UNSIGNED_CASTS:
        return convert(operands[0], source, target, signed=name in _SIGNED_CASTS)
    if name == "arith.bitcast":
        return from_bits(to_bits(operands[0], source), target)
    if name in ("arith.cmpi", "arith.cmpf"):
        return _compare(predicate_name(step.op), *(_as_number(x, signed=True) for x in operands))
    if name == "math.fpowi":
        exponent = convert(operands[1], step.input_types[1], "f64" if target == "f64" else "f32")
        name, operands = "math.powf", [operands[0], exponent]
    if not is_float(source):
        return integer_op(name, operands, target)
    if name in _FLOAT_CHOICES:
        return _FLOAT_CHOICES[name](*operands)
    result = _FLOAT_OPS[name](*operands)
    return floats.round_to(result, target) if is_float(target) and isinstance(result, Reg) else result


def convert(value: Scalar, source: str, target: str, *, signed: bool = True) -> Scalar:
    """`signed` says how the integer side reads."""
    if isinstance(value, Double):
        if not is_float(target):
            return convert(value.to_integer(), "i64", target)
        return value if target == "f64" else floats.round_to(value.to_single(to_odd=target != "f32"), target)
    if target == "f64":
        return _to_double(value, source, signed=signed)
    if isinstance(value, Wide):
        if not is_float(target):
            return value if target in _LONG else _narrow(value.low, target)
        if (number := value.known) is None:
            return floats.round_to(value.to_float(signed=signed), target)
        return floats.round_to(
            value.low.builder.constant(number if signed else number % 2**64, "f32"), target
        )
    b = value.builder
    if is_float(source):
        if is_float(target):
            return value if bit_width(source) < bit_width(target) else floats.round_to(value, target)
        if target == "i64":
            return Wide.from_float(value)
        return _narrow(
            b.pure("arith.fptoui" if target == "i32" and not signed else "arith.fptosi", "i32", value), target
        )
    word = single(_as_number(value, signed=signed))
    is_short = word.field is not None and (signed or not word.field.signed)
    if not signed and 1 < bit_width(source) < 32 and not is_short:
        word &= (1 << bit_width(source)) - 1
    if not is_float(target):
        if target in _LONG:
            return _extend(word, bit_width(source), signed=signed)
        return word if bit_width(target) > bit_width(source) else _narrow(word, target)
    is_large = not signed and bit_width(source) >= 32
    if word.constant is not None and not is_large:
        return floats.round_to(b.constant(word.constant, "f32"), target)
    if (bit_width(source) <= 16 or is_short) and (exact := codes.as_float(word)):
        return floats.round_to(exact, target)
    return floats.round_to(b.pure("arith.uitofp" if is_large else "arith.sitofp", "f32", word), target)


def as_word(value: Scalar, element: str) -> Reg:
    """An integer that serves as an index. One that is out of range stays so."""
    return value.saturate() if isinstance(value, Wide) else single(convert(value, element, "i32"))


def _extend(word: Reg, bits: int, *, signed: bool) -> Wide:
    if bits == 32 or word.constant is not None:
        return Wide.extend(word, signed=signed)
    least = -(1 << bits - 1) if signed else 0
    return Short(word, least, least + (1 << bits) - 1)


def _to_double(value: Reg | Wide, source: str, *, signed: bool) -> Double:
    b = (value.low if isinstance(value, Wide) else value).builder
    if is_float(source) or bit_width(source) <= 16:
        return Double.of(b, single(convert(value, source, "f32", signed=signed)))
    whole = value if isinstance(value, Wide) else Wide.extend(value, signed=signed)
    if whole.known is None:
        return Double.from_integer(whole, is_signed=signed)
    return Double.of(b, whole.known if signed else whole.known % 2**64)


def to_bits(value: Scalar, element: str) -> Scalar:
    """An element as memory holds it, in the low bits."""
    if isinstance(value, Double):
        return value.bits
    return floats.encode(single(value), element) if is_float(element) else _as_number(value, signed=False)


def from_bits(bits: Scalar, element: str) -> Scalar:
    if isinstance(bits, Wide):
        return Double(bits) if element == "f64" else bits
    word = single(bits)
    if not is_float(element):
        return _narrow(word, element)
    # A float ignores the bits above its own, so they need not have been filled with a sign.
    raised, spare = word.made_by("arith.shrsi") or (word, 0)
    source, lift = raised.made_by("arith.shli") or (word, 0)
    return floats.decode(source if lift == spare == 32 - bit_width(element) else word, element)


def _as_number(value: Scalar, *, signed: bool) -> Scalar:
    return value.select(-1 if signed else 1, 0) if isinstance(value, Reg) and value.kind == "i1" else value


def _narrow(word: Reg, element: str) -> Reg:
    if word.field and word.field.bits < bit_width(element) + word.field.signed:
        return word
    return (word & 1).compare("ne", 0) if element == "i1" else sign_extend(word, bit_width(element))


def _compare(predicate: str, left: Scalar, right: Scalar) -> Reg:
    """Sign extension keeps the unsigned order too."""
    if isinstance(left, Wide) and isinstance(right, Wide):
        return left.compare(predicate, right)
    if isinstance(left, Double) and isinstance(right, Double):
        return left.compare(predicate, right)
    return single(left).compare(predicate, single(right))


def integer_op(name: str, operands: Sequence[Scalar], element: str) -> Scalar:
    first, last = operands[0], operands[-1]
    if isinstance(first, Short) and isinstance(last, Short) and (span := result_span(name, first, last)):
        return Short(single(integer_op(name, [first.low, last.low], "i32")), *span)
    if name == "math.ctlz":
        return _leading_zeros(first, element)
    if name in _BITWISE:
        pairs = zip(to_registers(operands[:1]), to_registers(operands[1:]), strict=True)
        (result,) = from_registers([x.builder.apply(name, x, y) for x, y in pairs], [element])
        if (
            element == "i8"
            and (field := single(first).field)
            and field.bits == 8
            and (mask := single(operands[1]).constant) is not None
        ):
            single(result).field = field._replace(
                word=field.word.builder.apply(name, field.word, codes.every_byte(mask))
            )
        return result
    if name in _EXTREMES and element not in (*_LONG, "i1"):
        return single(first).builder.apply(name, *to_registers(operands))
    if name in _EXTREMES:
        best = select(_compare(_EXTREMES[name], *(_as_number(x, signed=True) for x in operands)), *operands)
        limits = [x.most for x in operands if name == "arith.minui" and isinstance(x, Short) and x.least >= 0]
        return Short(best.low, 0, min(limits)) if limits and isinstance(best, Wide) else best
    signed = not name.endswith("ui")
    if element in _LONG:
        return _full_width_op(name, operands, "i64", signed=signed)
    words = [x if bit_width(element) >= 32 else convert(x, element, "i32", signed=signed) for x in operands]
    return _narrow(single(_full_width_op(name, words, "i32", signed=signed)), element)


def _leading_zeros(x: Scalar, element: str) -> Scalar:
    if isinstance(x, Wide):
        return Short(x.leading_zeros(), 0, 64)
    word = single(convert(x, element, "i32", signed=False))
    return _narrow(word.builder.apply("math.ctlz", word) - (32 - bit_width(element)), element)


def _full_width_op(name: str, operands: Sequence[Scalar], element: str, *, signed: bool) -> Scalar:
    if name in _RING:
        return _RING[name](*operands)
    left, right = operands
    b = to_registers(operands)[0].builder
    if name in _SHIFTS:
        if not isinstance(left, Wide):
            return codes.shift(name, single(left), single(right))
        by = to_registers([right])[0]
        return left << by if name == "arith.shli" else left.shift_right(by, signed=signed)
    zero, one = (Wide.constant(b, n) if element == "i64" else b.constant(n) for n in (0, 1))
    if name == "math.ipowi":
        return _integer_power(left, right, one, element)
    if isinstance(left, Wide) and isinstance(right, Wide):
        quotient: Scalar = left.divide(right, signed=signed)
    else:
        quotient = b.apply("arith.divsi" if signed else "arith.divui", single(left), single(right))
    rest: Scalar = operator.sub(left, operator.mul(quotient, right))
    if name.startswith(("arith.div", "arith.rem")):
        return rest if name.startswith("arith.rem") else quotient
    is_inexact = _compare("ne", rest, zero)
    is_negative = (
        _compare("slt", rest, zero) ^ _compare("slt", right, zero) if signed else b.constant(False, "i1")
    )
    if name == "arith.floordivsi":
        return select(is_inexact & is_negative, operator.sub(quotient, one), quotient)
    return select(is_inexact & ~is_negative, operator.add(quotient, one), quotient)


def _integer_power(base: Scalar, exponent: Scalar, one: Scalar, element: str) -> Scalar:
    bits = to_registers([exponent])[0]
    b = bits.builder

    def square(step: Reg, carried: list[Reg]) -> list[Reg]:
        result, factor = from_registers(carried, [element] * 2)
        is_set = ((bits >> step) & 1).equals(1)
        return to_registers(
            [select(is_set, operator.mul(result, factor), result), operator.mul(factor, factor)]
        )

    # Steps of a loop count against lavapipe's limit, so only a power that is sure to wrap takes any.
    usual = to_registers([one, base])
    for step in range(6):
        usual = square(b.constant(step), usual)
    bounds, kinds = [b.constant(n) for n in (6, 31, 1)], kinds_of(element) * 2
    words = b.branch(bits >= 64, kinds, lambda: b.counted_loop(bounds, usual, square), lambda: usual)
    result, _ = from_registers(words, [element] * 2)
    # A negative power is a fraction, and so zero, unless the base is one or minus one.
    return select((bits < 0) & _compare("ne", _RING["math.absi"](base), one), operator.sub(one, one), result)
