"""Runs the ops of random graphs and of their rewrites with numpy, which is quicker than the reference."""

import itertools
import math

import numpy as np

from passes.graph import dequantized, quantized
from pipeline_ir.affine import evaluate_index
from pipeline_ir.casts import Dequantize, Quantize
from pipeline_ir.constants import read_constant
from pipeline_ir.dtypes import bit_width, dtype_of
from pipeline_ir.sizes.dynamic import DYNAMIC
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import body_of
from pipeline_ir.values import type_of

CONVERSIONS = "extf truncf extsi extui trunci sitofp uitofp fptosi fptoui index_cast"
FUNCTIONS = {
    **dict.fromkeys(CONVERSIONS.split(), np.asarray),
    **dict.fromkeys(["maximumf", "maxnumf", "maxsi", "maxui"], np.maximum),
    **dict.fromkeys(["minimumf", "minnumf", "minsi"], np.minimum),
    **dict.fromkeys(["addf", "addi"], np.add),
    **dict.fromkeys(["subf", "subi"], np.subtract),
    **dict.fromkeys(["mulf", "muli"], np.multiply),
    "divui": np.floor_divide,
    "divf": np.divide,
    "roundeven": np.rint,
    "select": np.where,
    "cmpf": np.greater,
}


def interpret(block, arguments, outer=(), loops=()):
    known = dict(outer) | dict(zip(block.arguments, arguments, strict=False))
    *ops, terminator = (view.operation for view in block.operations)
    with np.errstate(all="ignore"):
        for op in ops:
            known[op.result] = evaluate(op, [known[operand] for operand in op.operands], known, loops)
    return [known[operand] for operand in terminator.operands]


def evaluate(op, operands, known, loops):
    dialect, _, name = op.name.partition(".")
    if name in FUNCTIONS:
        return compute(op, name, operands)
    if dialect == "tensor":
        return checked(op, move(op, name, operands, known))
    if cast := Quantize.of(op):
        return quantized(operands[0], cast.parameters, cast.rounding)
    if cast := Dequantize.of(op):
        return dequantized(operands[0], cast.parameters)
    if structured := Structured.of(op):
        return iterate(structured, operands, known)
    if name == "index":
        return loops[op.attributes["dim"].value]
    return {"scast": lambda: operands[0], "constant": lambda: read_constant(op.result)}[name]()


def checked(op, array):
    """The type's sizes are the array's, where it gives them."""
    shape = getattr(op.result.type, "shape", np.shape(array))
    assert all(size in (DYNAMIC, actual) for size, actual in zip(shape, np.shape(array), strict=True))
    return array


def compute(op, name, operands):
    if name in ("extui", "uitofp", "maxui"):
        operands = [array.astype(np.int64) % (1 << bit_width(type_of(op.operands[0]))) for array in operands]
    elif name.endswith("si") and not name.startswith("fp"):
        operands = [array.astype(np.int64) for array in operands]
    result = np.asarray(FUNCTIONS[name](*operands))
    if name.startswith("fpto"):
        result = result.astype(np.int64)
    return result.astype(dtype_of(type_of(op.result)))


def move(op, name, operands, known):
    if name == "extract":
        return operands[0][tuple(operands[1:])]
    if name == "dim":
        return np.array(operands[0].shape[operands[1]])
    run_time = iter(operands[{"empty": 0, "insert_slice": 2}.get(name, 1) :])

    def filled_in(numbers):
        return [int(next(run_time)) if number == DYNAMIC else number for number in numbers]

    shape = op.result.type.shape
    if name == "empty":
        return np.zeros(filled_in(shape), dtype_of(type_of(op.result)))
    if name == "cast":
        return operands[0]
    if name == "concat":
        return np.concatenate(operands, op.attributes["dim"].value)
    if name == "pad":
        low, high = (filled_in(op.attributes[f"static_{side}"]) for side in ("low", "high"))
        padded = np.add(operands[0].shape, np.add(low, high))
        [filler] = interpret(body_of(op), np.indices(padded), known)
        result = np.broadcast_to(filler, padded).copy()
        result[tuple(slice(at, at + size) for at, size in zip(low, operands[0].shape, strict=True))] = (
            operands[0]
        )
        return result
    if name == "expand_shape":
        return operands[0].reshape(filled_in(shape))
    if name == "collapse_shape":
        groups = op.attributes["reassociation"]
        return operands[0].reshape([math.prod(operands[0].shape[d.value] for d in group) for group in groups])
    starts, sizes, steps = (filled_in(op.attributes[f"static_{x}"]) for x in ("offsets", "sizes", "strides"))
    box = np.ix_(*(at + step * np.arange(size) for at, size, step in zip(starts, sizes, steps, strict=True)))
    if name == "extract_slice":
        run_time = (
            size for size, static in zip(sizes, op.attributes["static_sizes"], strict=True) if static < 0
        )
        return operands[0][box].reshape(filled_in(shape))
    result = operands[1].copy()
    result[box] = operands[0]
    return result


def iterate(structured, operands, known):
    pairs = zip(structured.loop_numbers, operands, strict=True)
    bounds = {
        pair
        for loops, operand in pairs
        for pair in zip(loops, np.shape(operand), strict=True)
        if pair[0] is not None
    }
    counts, reduced = [size for _, size in sorted(bounds)], structured.reduced
    assert len(counts) == len(structured.loop_sizes)
    result = operands[-1] = np.array(operands[-1])
    loops = list(np.indices(counts, sparse=True))
    for step in itertools.product(*(range(counts[loop]) for loop in reduced)):
        for loop, index in zip(reduced, step, strict=True):
            loops[loop] = np.array(index)
        at = [
            tuple(evaluate_index(expression, loops) for expression in indexing.results)
            for indexing in structured.maps
        ]
        elements = [operand[index] for operand, index in zip(operands, at, strict=True)]
        [result[at[-1]]] = interpret(structured.body, elements, known, loops)
    return result
