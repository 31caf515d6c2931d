"""Looks up a costly function of 8-bit codes in a table."""

import numpy as np
from torch_mlir import ir

import dialect_passes as kit
from dialect_passes import Declined, Pattern, PatternPass, QuantizedOperand, Structured


def match(op: ir.Operation) -> QuantizedOperand | Declined | None:
    loops = Structured.of(op)
    if not loops or not loops.is_elementwise or len(op.operands) != 2 or not loops.is_aligned(0):
        return None
    x = QuantizedOperand.of(op.operands[0])
    if not x or not any(step.name.startswith("math.") for step in loops.body_ops):
        return None
    if not x.parameters or x.parameters.storage != "i8" or x.parameters.axes:
        return Declined("its input has no 8-bit codes with one constant scale")
    # This also leaves alone the op that computes a table.
    return x if op.result.type.shape != [256] else None


def rewrite(op: ir.Operation, x: QuantizedOperand) -> list[ir.Value]:
    loops, element = Structured(op), op.result.type.element_type

    def look_up(code: ir.Value) -> ir.Value:
        position = ir.Operation.create("arith.index_castui", [ir.IndexType.get()], [code]).result
        return ir.Operation.create("tensor.extract", [element], [table, position]).result

    assert x.parameters
    every_code = kit.make_constant(np.arange(256, dtype=np.uint8))
    table = kit.elementwise([kit.dequantize(every_code, x.parameters)], element, loops.apply)
    return [kit.elementwise([x.codes()], element, look_up)]


LOOKUP = PatternPass(
    "lookup", [Pattern("table", ("linalg.generic",), match, rewrite, "it became a table of 256 results")]
)
