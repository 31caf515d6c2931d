"""Runs the ops of random graphs and of their rewrites with numpy, which is quicker than the reference."""

import itertools

import numpy as np

from dialect_passes._moves.views import slice_positions
from passes.graph import dequantized, quantized
from pipeline_ir.casts import Dequantize, Quantize
from pipeline_ir.constants import read_constant
from pipeline_ir.dtypes import bit_width, dtype_of
from pipeline_ir.structured import Structured, evaluate_index
from pipeline_ir.traversal import body_of
from pipeline_ir.values import type_of

CONVERSIONS = "extf truncf extsi extui trunci sitofp uitofp fptosi fptoui index_cast"
FUNCTIONS = {
    **dict.fromkeys(CONVERSIONS.split(), np.asarray),
    **dict.fromkeys(["maximumf", "maxnumf", "maxsi", "maxui"], np.maximum),
    **dict.fromkeys(["minimumf", "minnumf", "minsi"], np.minimum),
    **dict.fromkeys(["addf", "addi"], np.add),
    **dict.fromkeys(["subf", "subi"], np.subtract),
    "mulf": np.multiply,
    "divf": np.divide,
    "roundeven": np.rint,
    "select": np.where,
    "cmpf": np.greater,
}


def interpret(block, arguments, outer=(), loops=()):
    known = dict(outer) | dict(zip(block.arguments, arguments, strict=False))
    *ops, terminator = (each.operation for each in block.operations)
    with np.errstate(all="ignore"):
        for op in ops:
            known[op.result] = evaluate(op, [known[each] for each in op.operands], known, loops)
    return [known[each] for each in terminator.operands]


def evaluate(op, operands, known, loops):
    dialect, _, name = op.name.partition(".")
    if name in FUNCTIONS:
        return compute(op, name, operands)
    if dialect == "tensor":
        return move(op, name, operands, known)
    if cast := Quantize.of(op):
        return quantized(operands[0], cast.parameters, cast.reciprocal)
    if cast := Dequantize.of(op):
        return dequantized(operands[0], cast.parameters)
    if structured := Structured.of(op):
        return iterate(structured, operands, known)
    if name == "index":
        return loops[op.attributes["dim"].value]
    return {"scast": lambda: operands[0], "constant": lambda: read_constant(op.result)}[name]()


def compute(op, name, operands):
    if name in ("extui", "uitofp", "maxui"):
        operands = [each.astype(np.int64) % (1 << bit_width(type_of(op.operands[0]))) for each in operands]
    elif name.endswith("si") and not name.startswith("fp"):
        operands = [each.astype(np.int64) for each in operands]
    result = np.asarray(FUNCTIONS[name](*operands))
    if name.startswith("fpto"):
        result = result.astype(np.int64)
    return result.astype(dtype_of(type_of(op.result)))


def move(op, name, operands, known):
    if name == "extract":
        return operands[0][tuple(operands[1:])]
    shape = op.result.type.shape
    if name == "empty":
        return np.zeros(shape, dtype_of(type_of(op.result)))
    if name == "concat":
        return np.concatenate(operands, op.attributes["dim"].value)
    if name == "pad":
        widths = list(zip(op.attributes["static_low"], op.attributes["static_high"], strict=True))
        return np.pad(operands[0], widths, constant_values=interpret(body_of(op), [], known)[0])
    if name == "extract_slice":
        return operands[0][np.ix_(*slice_positions(op))].reshape(shape)
    if name == "insert_slice":
        result = operands[1].copy()
        result[np.ix_(*slice_positions(op))] = operands[0]
        return result
    assert name in ("expand_shape", "collapse_shape")
    return operands[0].reshape(shape)


def iterate(structured, operands, known):
    counts, reduced = structured.extents, structured.reduced
    result = operands[-1] = np.array(operands[-1])
    loops = list(np.indices(counts, sparse=True))
    for step in itertools.product(*(range(counts[loop]) for loop in reduced)):
        for loop, index in zip(reduced, step, strict=True):
            loops[loop] = np.array(index)
        at = [tuple(evaluate_index(each, loops) for each in indexing.results) for indexing in structured.maps]
        elements = [operand[index] for operand, index in zip(operands, at, strict=True)]
        [result[at[-1]]] = interpret(structured.body, elements, known, loops)
    return result
