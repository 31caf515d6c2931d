"""Elementwise arithmetic on a few integers that are known, or are sizes with ranges. A flag is 0 or 1."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir import sizes
from pipeline_ir.dtypes import Array, DType
from pipeline_ir.sizes import Dim, RangeError

_MOST_ELEMENTS, _MOST_TESTS = 64, 8


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    """Rounded towards zero."""
    rounded = sizes.maximum(dividend, 0) // abs(divisor) - sizes.maximum(-dividend, 0) // abs(divisor)
    return -rounded if divisor < 0 else rounded


def where(condition: Dim, chosen: Dim, otherwise: Dim) -> Dim:
    return otherwise + condition * (chosen - otherwise)


def known_sizes(inputs: Sequence[Tensor], dtype: DType) -> list[Array] | None:
    """As arrays of Python's ints and of sizes, if an op from these to that type can fold."""
    known = [
        x.known.astype(np.int64 if x.known.dtype == bool else object).astype(object)
        for x in inputs
        if x.known is not None and not x.is_ranged and x.size <= _MOST_ELEMENTS and not is_floating(x.dtype)
    ]
    return known if len(known) == len(inputs) and dtype in (np.int32, np.int64, np.bool_) else None


def folded(function: Callable[..., Dim], inputs: Sequence[Tensor], dtype: DType) -> Tensor | None:
    """None for what is left to the device."""
    if (operands := known_sizes(inputs, dtype)) is None:
        return None
    with suppress(RangeError, OverflowError, ZeroDivisionError):
        result = constant(np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object), dtype)
        if result.array is not None or (dtype != np.bool_ and function is not where):
            return result
        # Which way a test goes depends on the call. A mask, or a choice of a huge number, does not fold.
        are_small = all(
            max(map(abs, sizes.span(size))) < 1 << 30 for operand in operands for size in operand.flat
        )
        return result if result.size <= _MOST_TESTS and are_small else None
    return None
