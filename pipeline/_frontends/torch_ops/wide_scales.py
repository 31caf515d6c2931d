"""PyTorch's quantize per channel with f64 scales. It multiplies in f64, which devices lack.

An f32 product rounds to the same integer unless it is close to a tie. There, integers settle which side the
f64 product is on: both significands are integers, and their product's distance from the tie fits in 64 bits.
"""

import numpy as np

from pipeline._frontends.emit.formulas import absolute
from pipeline._frontends.emit.loops import elementwise
from pipeline._frontends.emit.movement import along
from pipeline._frontends.emit.scalar import Scalar
from pipeline._frontends.emit.tensor import Tensor, constant
from pipeline_ir.build import create
from pipeline_ir.dtypes import DType, dtype_of, element_type

_F32_BITS, _F64_BITS = 24, 53
# An f32 product is this close to the true one, in proportion.
_NEAR = 2**-21


def quantize_in_f64(
    x: Tensor, scales: Tensor, zeros: Tensor, axis: int, limits: tuple[float, float], storage: DType
) -> Tensor:
    """Scales that come at run time reach a device as f32 in any case, so they take the plain formula."""

    def code(rounded: Scalar, zero: Scalar) -> Scalar:
        shifted = rounded + zero.to(dtype_of(rounded.value.type))
        return shifted.apply("arith.maxnumf", limits[0]).apply("arith.minnumf", limits[1]).to(storage)

    def plain(value: Scalar, zero: Scalar, scale: Scalar) -> Scalar:
        return code((value.to(np.float64) * (scale.like(1) / scale)).apply("math.roundeven"), zero)

    if scales.array is None or storage.itemsize > 2:
        return elementwise(plain, x, *(along(each, axis, x.rank) for each in (zeros, scales)), dtype=storage)
    reciprocals = 1 / scales.array
    fraction, exponent = np.frexp(np.abs(reciprocals))
    factors = (constant(reciprocals, np.float32), constant(np.ldexp(fraction, _F64_BITS), np.int64))
    tables = [zeros, *factors, constant(exponent - _F64_BITS, np.int32)]
    return elementwise(
        lambda value, zero, *factor: code(_rounded_product(value, *factor), zero),
        x,
        *(along(each, axis, x.rank) for each in tables),
        dtype=storage,
    )


def _rounded_product(x: Scalar, factor: Scalar, significand: Scalar, exponent: Scalar) -> Scalar:
    """`factor` is the f32 nearest to ±significand × 2^exponent."""
    product = x * factor
    size = absolute(product)
    below = size.apply("math.floor")
    tie = below + 0.5
    is_near = absolute(size - tie).compare("lt", size * _NEAR) & size.compare("lt", 1 << 18)
    own_significand, own_exponent = _decomposed(x)
    tie_significand, tie_exponent = _decomposed(tie)
    # In units of 2^(own_exponent + exponent). Both terms may wrap, but their difference does not.
    shift = (tie_exponent - own_exponent - exponent).where(is_near, _F64_BITS).to(np.int64)
    excess = own_significand * significand - tie_significand.binary("shl", shift)
    # Within half of an f64's last place, the product rounds to the tie itself. Below 0.5, places are halved.
    slack = shift.like(1).binary("shl", shift + (_F32_BITS - _F64_BITS - 1))
    slack_below = slack.binary("shr", 1).where(below.compare("eq", 0), slack)
    exact = below.where(excess.compare("lt", -slack_below), tie.apply("math.roundeven"))
    exact = (below + 1).where(excess.compare("gt", slack), exact)
    return exact.apply("math.copysign", product).where(is_near, product.apply("math.roundeven"))


def _decomposed(x: Scalar) -> tuple[Scalar, Scalar]:
    """|x| as an integer of 24 bits and a power of two."""
    bits = Scalar(create("arith.bitcast", element_type(np.int32), [x.value]))
    return (bits & 0x7FFFFF | 0x800000).to(np.int64), (bits.binary("shr", 23) & 0xFF) - 150
