"""Scalar functions that take more than one op."""

from pipeline._tensor_ops.scalar import Scalar
from pipeline_ir.dtypes import bit_width


def absolute(x: Scalar) -> Scalar:
    return x.apply("math.absf") if x.floating else x if x.unsigned else x.binary("max", -x)


def floored_remainder(a: Scalar, b: Scalar) -> Scalar:
    """It has the divisor's sign."""
    rest = a.binary("rem", b)
    differs = rest.compare("lt", 0).binary("xor", b.compare("lt", 0))
    return (rest + b).where(differs & rest.compare("ne", 0), rest)


def shift_left(x: Scalar, count: Scalar) -> Scalar:
    return _shift("shl", x, count, x.like(0))


def shift_right(x: Scalar, count: Scalar) -> Scalar:
    emptied = x.like(0) if x.unsigned else x.binary("shr", bit_width(str(x.value.type)) - 1)
    return _shift("shr", x, count, emptied)


def _shift(name: str, x: Scalar, count: Scalar, emptied: Scalar) -> Scalar:
    """A count that is out of range shifts every bit out."""
    width = bit_width(str(x.value.type))
    return x.binary(name, count & width - 1).where(
        count.compare("ge", 0) & count.compare("lt", width), emptied
    )
