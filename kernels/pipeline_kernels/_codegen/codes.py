"""Codes of up to a byte, read where they lie in their word, so that one instruction serves several.

Every way gives exactly the code's value. A target names the one that suits its instructions:

    shifts     two shifts and a conversion for each code
    bytes      one mask leaves four codes in bytes, which the device converts as they are
    halves     one mask makes two f16s, which the device multiplies as they are
    mantissa   a mask and a subtraction for each code, and no conversion
"""

from torch_mlir import ir

from pipeline_kernels._codegen.registers import BitField, Reg

_HALVES = "vector<2xf16>"


def every_byte(value: float) -> int:
    return (int(value) & 0xFF) * 0x01010101


def as_float(code: Reg) -> Reg | None:
    """A small integer as a float, or None where a plain conversion is as quick."""
    b, field = code.builder, code.field
    way, is_slow = b.style.unpacking, b.style.avoids_conversions
    if field is None or way == "shifts":
        return _in_mantissa(code) if is_slow else None
    if field.bits >= 8 and not is_slow:
        return None
    if way == "mantissa" or field.shift % 8 + field.bits > 8:
        return _field_in_mantissa(field)
    return _in_halves(field) if way == "halves" and b.use("float16") else _from_byte(field)


def in_bytes(field: BitField) -> Reg:
    """The same field of each byte of a word, extended to that byte."""
    if field.bits == 8:
        return field.word
    biased = _masked(_unsigned(field).shift_in_zeros(field.shift % 8), every_byte(field.mask))
    return biased + every_byte(0x80 - field.bias) ^ every_byte(0x80) if field.signed else biased


def shift(name: str, word: Reg, by: Reg) -> Reg:
    """Notes where a shift up and one down unpack a code, which later steps may then read in place."""
    if not 0 < (distance := int(by.constant or 0)) < 32:
        return word.builder.apply(name, word, by)
    if name == "arith.shli":
        field = word.field
        is_lift = field and field.signed and field.bits + distance == 8 and field.shift % 8 <= distance
        return _on_top(field) if field and is_lift else _shift_up(word, distance)
    result, (source, lift) = word.builder.apply(name, word, by), word.made_by("arith.shli") or (word, 0)
    is_signed = name == "arith.shrsi"
    if max(24 - is_signed, lift - 1) < distance:
        result.field = BitField(source, distance - lift, 32 - distance, is_signed)
    return result


def _on_top(field: BitField) -> Reg:
    """A signed field at the top of its byte, which is then a field of a word of four such bytes."""
    spare, at = 8 - field.bits, field.shift // 8 * 8
    word = _masked(_planes_up(field.word, spare - field.shift % 8), every_byte(field.mask << spare))
    byte = word << 24 - at >> 24
    byte.field = BitField(word, at, 8)
    return byte


def _shift_up(word: Reg, by: int) -> Reg:
    """`(x >> down & mask) << by`, which moves a plane's pieces to their codes, takes only one shift."""
    source, mask = word.made_by("arith.andi") or (word, 0)
    if not mask or mask & 0xFFFFFFFF != every_byte(mask):
        return word << by
    source, down = source.made_by("arith.shrui") or (source, 0)
    return (source << by - down if by > down else source.shift_in_zeros(down - by)) & mask << by


def _planes_up(word: Reg, by: int) -> Reg:
    """Shifts each plane of a joined word, where that merges with the shift that it takes anyway."""
    match word.origin:
        case "arith.ori", first, second:
            return _planes_up(first, by) | _planes_up(second, by)
    return _shift_up(word, by)


def _from_byte(field: BitField) -> Reg:
    word, at = in_bytes(field), field.shift // 8 * 8
    if field.signed:
        return word.builder.pure("arith.sitofp", "f32", word << 24 - at >> 24)
    return word.builder.pure("arith.uitofp", "f32", word.shift_in_zeros(at) & 0xFF)


def _in_halves(field: BitField) -> Reg:
    """Like `_field_in_mantissa`, for this field and the one 16 bits from it at once."""
    b, at = field.word.builder, field.shift % 8
    exponent, source = 25 - at << 10, _unsigned(field).shift_in_zeros(field.shift & 8)
    words = (
        source & (field.mask << at) * 0x10001 | exponent * 0x10001,
        b.constant((exponent | field.bias << at) * 0x10001),
    )
    biased, zeros = (b.pure("spirv.Bitcast", _HALVES, word) for word in words)
    pair = b.pure("spirv.FSub", _HALVES, biased, zeros, no_contraction=ir.UnitAttr.get())
    half = b.pure(
        "vector.extract", "f16", pair, static_position=ir.DenseI64ArrayAttr.get([field.shift // 16])
    )
    return b.pure("arith.extf", "f32", half)


def _in_mantissa(code: Reg) -> Reg:
    """Puts a small integer in the mantissa of a float so large that those bits count in ones."""
    return (code + 0x4B400000).bitcast("f32") - 1.5 * 2**23


def _field_in_mantissa(field: BitField) -> Reg:
    """The word gets an exponent of all ones, so one mask picks both a field and the exponent that fits it."""
    source, at = _unsigned(field).shift_in_zeros(field.shift & 16) | 0x7F800000, field.shift % 16
    return (source & (150 - at << 23 | field.mask << at)).bitcast("f32") - (2.0 ** (23 - at) + field.bias)


def _unsigned(field: BitField) -> Reg:
    """The word with the field's `bias` added, and that of all its like, by flipping their sign bits."""
    spacing = 1 << (field.bits - 1).bit_length()
    return field.word ^ sum(field.bias << at for at in range(field.shift % spacing, 32, spacing))


def _masked(word: Reg, mask: int) -> Reg:
    return word & mask if _may_be_set(word) & ~mask else word


def _may_be_set(word: Reg) -> int:
    """A word that was joined from masked planes needs no mask again."""
    match word.origin:
        case "arith.andi", first, second:
            return _may_be_set(first) & _may_be_set(second)
        case "arith.ori" | "arith.xori", first, second:
            return _may_be_set(first) | _may_be_set(second)
        case "arith.shli", first, Reg(constant=int(by)):
            return _may_be_set(first) << by & 0xFFFFFFFF
    return int(-1 if word.constant is None else word.constant) & 0xFFFFFFFF
