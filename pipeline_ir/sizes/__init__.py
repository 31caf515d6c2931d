"""Sizes that are known only at run time. docs/ranges.md explains how a model is built on them.

    size      `Size`: a formula of symbols with ranges, which acts as an int
    extent    `Extent`: which positions of a padded axis are valid
    parsing   Both, from their printed form
    sets      Sets of calls, as the zeros of a formula
    dynamic   The `?` of a tensor's type, as a `Size`

`pipeline_ir.ranges` builds on these: it gives a function its tensor of sizes.
"""

from pipeline_ir.sizes.extent import Axis, Extent, extent_text, extents_of, padded_shape
from pipeline_ir.sizes.parsing import parse_extent, parse_size
from pipeline_ir.sizes.size import (
    OPS,
    Dim,
    RangeError,
    Size,
    Symbol,
    Symbols,
    describe,
    divided_evenly,
    evaluate,
    exact_quotient,
    fixed_factor,
    fold,
    is_at_most,
    is_ranged,
    least,
    maximum,
    minimum,
    most,
    size_text,
    span,
    substitute,
    symbols_of,
    tabulate,
    upper_bound,
)

__all__ = [
    "OPS",
    "Axis",
    "Dim",
    "Extent",
    "RangeError",
    "Size",
    "Symbol",
    "Symbols",
    "describe",
    "divided_evenly",
    "evaluate",
    "exact_quotient",
    "extent_text",
    "extents_of",
    "fixed_factor",
    "fold",
    "is_at_most",
    "is_ranged",
    "least",
    "maximum",
    "minimum",
    "most",
    "padded_shape",
    "parse_extent",
    "parse_size",
    "size_text",
    "span",
    "substitute",
    "symbols_of",
    "tabulate",
    "upper_bound",
]
