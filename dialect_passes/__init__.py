"""Passes from MLIR to MLIR that keep quantization exact."""

from dialect_passes._census import Census
from dialect_passes._lowering.quant import lower_quant
from dialect_passes._lowering.scatter import expand_scatter
from dialect_passes._optimize import Explanation, apply_passes, optimize
from dialect_passes._passes import (
    DEFAULT_PASSES,
    PASSES,
    EliminateCopies,
    ExpandScatter,
    FoldQdq,
    HoistQuantize,
    IntegerOps,
    LowerQuant,
    Optimize,
    RaiseQuant,
    RemoveFakeQuant,
    SinkDequantize,
    SplitQuantizedCat,
)
from dialect_passes._registry import Registry
from dialect_passes._rewriting.lowerings import lower_opaque_ops
from dialect_passes._rewriting.passes import Pass, PatternPass
from dialect_passes._rewriting.pattern import Declined, Pattern, Remark

__all__ = [
    "DEFAULT_PASSES",
    "PASSES",
    "Census",
    "Declined",
    "EliminateCopies",
    "ExpandScatter",
    "Explanation",
    "FoldQdq",
    "HoistQuantize",
    "IntegerOps",
    "LowerQuant",
    "Optimize",
    "Pass",
    "Pattern",
    "PatternPass",
    "RaiseQuant",
    "Registry",
    "Remark",
    "RemoveFakeQuant",
    "SinkDequantize",
    "SplitQuantizedCat",
    "apply_passes",
    "expand_scatter",
    "lower_opaque_ops",
    "lower_quant",
    "optimize",
]
