"""Passes from MLIR to MLIR that keep quantization exact, and a kit of IR helpers for writing more."""

from dialect_passes._census import Census
from dialect_passes._integers.operand import QuantizedOperand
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
    QuantizeModel,
    RaiseQuant,
    RemoveFakeQuant,
    SinkDequantize,
    SplitQuantizedCat,
)
from dialect_passes._patterns.declare_move import only_moves
from dialect_passes._quantizer.apply import quantize_model, store_halves
from dialect_passes._quantizer.footprint import stored_bytes
from dialect_passes._quantizer.layers import Layer, find_layers, state_names
from dialect_passes._quantizer.observed import forget_calibration, set_statistics
from dialect_passes._quantizer.recipe import Recipe, Scheme
from dialect_passes._quantizer.rounding.reuse import reusing_codes
from dialect_passes._quantizer.static.plan import values_to_observe
from dialect_passes._quantizer.switches import add_switches
from dialect_passes._registry import Registry
from dialect_passes._rewriting.lowerings import lower_opaque_ops
from dialect_passes._rewriting.passes import Pass, PatternPass
from dialect_passes._rewriting.pattern import Declined, Pattern, Remark
from pipeline_ir.build import elementwise, generic
from pipeline_ir.casts import Dequantize, Quantize, Rounding, dequantize, quantize
from pipeline_ir.constants import make_constant, read_constant
from pipeline_ir.opaque import element_types
from pipeline_ir.quantization import Quantization
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import producer

__all__ = [
    "DEFAULT_PASSES",
    "PASSES",
    "Census",
    "Declined",
    "Dequantize",
    "EliminateCopies",
    "ExpandScatter",
    "Explanation",
    "FoldQdq",
    "HoistQuantize",
    "IntegerOps",
    "Layer",
    "LowerQuant",
    "Optimize",
    "Pass",
    "Pattern",
    "PatternPass",
    "Quantization",
    "Quantize",
    "QuantizeModel",
    "QuantizedOperand",
    "RaiseQuant",
    "Recipe",
    "Registry",
    "Remark",
    "RemoveFakeQuant",
    "Rounding",
    "Scheme",
    "SinkDequantize",
    "SplitQuantizedCat",
    "Structured",
    "add_switches",
    "apply_passes",
    "dequantize",
    "element_types",
    "elementwise",
    "expand_scatter",
    "find_layers",
    "forget_calibration",
    "generic",
    "lower_opaque_ops",
    "lower_quant",
    "make_constant",
    "only_moves",
    "optimize",
    "producer",
    "quantize",
    "quantize_model",
    "read_constant",
    "reusing_codes",
    "set_statistics",
    "state_names",
    "store_halves",
    "stored_bytes",
    "values_to_observe",
]
