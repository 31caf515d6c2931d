"""Evaluates a small graph of integer and shape ops with numpy, to learn what it does to bits.

Every value is an array of int64, sign-extended from its own width. A narrow float is its bit pattern.
"""

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import quant

from dialect_passes._ir.dtypes import Array, bit_width
from dialect_passes._ir.elements import known_constant
from dialect_passes._ir.structured import Structured, evaluate_index, is_static
from dialect_passes._ir.traversal import body_of, dependencies, producer

Known = dict[ir.Value, Array]

_MOST_OPS = 256
_MOST_REDUCTION_STEPS = 16
_UNCHANGED = (
    *("arith.extsi", "arith.trunci", "arith.bitcast", "arith.index_cast", "tensor.bitcast", "tensor.cast"),
    *("quant.scast", "builtin.unrealized_conversion_cast"),
)
_SIGNED: Mapping[str, Callable[..., Array]] = {
    **dict.fromkeys(_UNCHANGED, np.asarray),
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.remsi": np.fmod,
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "arith.floordivsi": np.floor_divide,
    "arith.select": np.where,
}
_UNSIGNED: Mapping[str, Callable[..., Array]] = {
    "arith.extui": np.asarray,
    "arith.index_castui": np.asarray,
    "arith.shrui": np.right_shift,
    "arith.divui": np.floor_divide,
    "arith.remui": np.mod,
}
# The predicates of `arith.cmpi` in order: eq and ne, then these four signed, then unsigned.
_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)
_COMPARISONS = (np.equal, np.not_equal, *_ORDERS, *_ORDERS)


class _UnknownOpError(Exception):
    pass


def evaluate_bits(value: ir.Value, given: Mapping[ir.Value, Array]) -> Known | None:
    """The value, and all that it depends on. None where that takes other inputs or other ops."""
    known = {each: _wrap(array.astype(np.int64), each) for each, array in given.items()}
    pending = [value]
    while pending:
        op = producer(pending[-1])
        if pending[-1] in known:
            pending.pop()
        elif op is None or len(op.results) != 1 or len(pending) > _MOST_OPS:
            return None
        elif missing := [each for each in dependencies(op) if each not in known]:
            pending += missing
        else:
            try:
                with np.errstate(all="ignore"):
                    known[op.result] = _evaluate(op, known, [])
            except _UnknownOpError:
                return None
    return known


def _evaluate(op: ir.Operation, known: Known, loops: list[Array]) -> Array:
    if len(op.results) != 1 or (isinstance(op.result.type, ir.ShapedType) and not is_static(op.result)):
        raise _UnknownOpError
    operands = [known[each] for each in op.operands]
    unsigned = [array & _mask(value) for array, value in zip(operands, op.operands, strict=True)]
    if op.name in _SIGNED:
        result = _SIGNED[op.name](*operands)
    elif op.name in _UNSIGNED:
        result = _UNSIGNED[op.name](*unsigned)
    elif op.name == "arith.cmpi":
        predicate = op.attributes["predicate"].value
        result = _COMPARISONS[predicate](*(operands if predicate < 6 else unsigned))
    elif (constant := known_constant(op.result)) is not None:
        result = constant.view(f"i{constant.dtype.itemsize}")
    elif op.name == "linalg.index":
        result = loops[op.attributes["dim"].value]
    elif op.name == "affine.apply":
        result = evaluate_index(op.attributes["map"].value.results[0], operands)
    elif structured := Structured.of(op):
        result = _evaluate_loops(structured, known)
    else:
        result = _evaluate_tensor_op(op, operands, known)
    return _wrap(np.asarray(result).astype(np.int64), op.result)


def _evaluate_tensor_op(op: ir.Operation, operands: list[Array], known: Known) -> Array:
    if op.name == "tensor.extract":
        source, *indices = operands
        return source[
            tuple(np.clip(index, 0, size - 1) for index, size in zip(indices, source.shape, strict=True))
        ]
    if op.name == "tensor.empty":
        return np.zeros(op.result.type.shape, np.int64)
    if op.name in ("tensor.expand_shape", "tensor.collapse_shape", "tensor.reshape"):
        return operands[0].reshape(op.result.type.shape)
    if op.name == "tensor.concat":
        return np.concatenate(operands, op.attributes["dim"].value)
    if op.name == "tensor.pad" and len(operands) == 1:
        widths = list(zip(op.attributes["static_low"], op.attributes["static_high"], strict=True))
        if min(map(min, widths), default=0) >= 0:
            return np.pad(operands[0], widths, constant_values=_evaluate_body(body_of(op), known, [], []))
    if (op.name, len(operands)) in (("tensor.extract_slice", 1), ("tensor.insert_slice", 2)):
        parts = zip(
            *(op.attributes[f"static_{name}"] for name in ("offsets", "sizes", "strides")), strict=True
        )
        window = tuple(slice(offset, offset + size * stride, stride) for offset, size, stride in parts)
        if len(operands) == 1:
            return operands[0][window].reshape(op.result.type.shape)
        result = operands[1].copy()
        result[window] = operands[0].reshape(result[window].shape)
        return result
    raise _UnknownOpError


def _evaluate_loops(structured: Structured, known: Known) -> Array:
    counts, reduced = structured.loop_counts(), structured.reduction_loops()
    if math.prod(counts[loop] for loop in reduced) > _MOST_REDUCTION_STEPS:
        raise _UnknownOpError
    operands = [known[each] for each in structured.op.operands]
    result = operands[-1] = operands[-1].copy()
    loops = list(np.indices(counts, sparse=True))
    for step in itertools.product(*(range(counts[loop]) for loop in reduced)):
        for loop, index in zip(reduced, step, strict=True):
            loops[loop] = np.array(index)
        at = [tuple(evaluate_index(each, loops) for each in indexing.results) for indexing in structured.maps]
        elements = [operand[index] for operand, index in zip(operands, at, strict=True)]
        result[at[-1]] = _evaluate_body(structured.body, known, elements, loops)
    return result


def _evaluate_body(body: ir.Block, outer: Known, arguments: list[Array], loops: list[Array]) -> Array:
    known = dict(outer)
    known.update(zip(body.arguments, arguments, strict=False))
    *ops, terminator = (each.operation for each in body.operations)
    for op in ops:
        if not all(each in known for each in op.operands):
            raise _UnknownOpError
        known[op.result] = _evaluate(op, known, loops)
    if terminator.operands[0] not in known:
        raise _UnknownOpError
    return known[terminator.operands[0]]


def _width(value: ir.Value) -> int:
    element = getattr(value.type, "element_type", value.type)
    return bit_width(
        str(element.storage_type if isinstance(element, quant.QuantizedType) else element).lstrip("su")
    )


def _mask(value: ir.Value) -> int:
    return (1 << _width(value)) - 1 if _width(value) < 64 else -1


def _wrap(array: Array, value: ir.Value) -> Array:
    unused = 64 - _width(value)
    return np.asarray(array << unused >> unused)
