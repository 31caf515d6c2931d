"""Packs operands into the words that dot products and matrices take. A word loaded whole is reused."""

from collections.abc import Sequence

from pipeline_kernels._codegen import codes, floats
from pipeline_kernels._codegen.registers import BitField, Reg


def pack_bytes(values: Sequence[Reg]) -> list[Reg]:
    words = []
    for quad in (values[at : at + 4] for at in range(0, len(values), 4)):
        if field := _common_field(quad, 8):
            words.append(codes.in_bytes(field))
        else:
            first, *rest = ((byte & 0xFF) << 8 * n for n, byte in enumerate(quad))
            words.append(sum(rest, first))
    return words


def pack_halves(values: Sequence[Reg]) -> list[Reg]:
    pairs = (values[at : at + 2] for at in range(0, len(values), 2))
    return [field.word if (field := _common_field(pair, 16)) else floats.pack_halves(*pair) for pair in pairs]


def _common_field(values: Sequence[Reg], spacing: int) -> BitField | None:
    """The first value's field, if the others were unpacked from the same word, `spacing` bits apart."""
    first = values[0].field
    expected = first and [first._replace(shift=first.shift + at) for at in range(0, 32, spacing)]
    return first if [value.field for value in values] == expected else None
