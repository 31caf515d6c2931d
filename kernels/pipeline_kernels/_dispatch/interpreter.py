"""Runs one op on numpy arrays. A broadcast stays a view throughout, and so costs nothing."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from dialect_passes._ir.constants import read_constant
from dialect_passes._ir.dtypes import Array, bit_width, dtype_of, is_float
from dialect_passes._ir.structured import evaluate_index
from pipeline_kernels._analysis.ops import RESHAPES, Generic, integers, shape_of, type_of
from pipeline_kernels._analysis.predicates import predicate_name
from pipeline_kernels._analysis.terms import pad_value

Arrays = Mapping[ir.Value, Array]

# A reduction is taken in slices of about this many steps, and one of many more is left to the device.
_SLICE, _MAX_STEPS = 1 << 22, 1 << 29


class NotConstantError(Exception):
    """The op has to run on the device."""


def _truncating_division(x: Array, y: Array) -> Any:
    if not y.all():
        raise NotConstantError
    return (x - np.fmod(x, y)) // y


_SAME_NAME = (
    "ceil copysign cos cosh exp exp2 expm1 floor isinf isnan "
    "log log10 log1p log2 sin sinh sqrt tan tanh trunc"
)
_OPS: dict[str, Callable[..., Any]] = {
    **{f"math.{name}": getattr(np, name) for name in _SAME_NAME.split()},
    **dict.fromkeys(("arith.addf", "arith.addi"), np.add),
    **dict.fromkeys(("arith.subf", "arith.subi"), np.subtract),
    **dict.fromkeys(("arith.mulf", "arith.muli"), np.multiply),
    **dict.fromkeys(("arith.maximumf", "arith.maxsi", "arith.maxui"), np.maximum),
    **dict.fromkeys(("arith.minimumf", "arith.minsi", "arith.minui"), np.minimum),
    **dict.fromkeys(("arith.remf", "arith.remsi", "arith.remui"), np.fmod),
    **dict.fromkeys(("arith.shrsi", "arith.shrui"), np.right_shift),
    **dict.fromkeys(("arith.divsi", "arith.divui"), _truncating_division),
    **dict.fromkeys(("math.absf", "math.absi"), np.abs),
    **dict.fromkeys(("math.powf", "math.fpowi"), np.power),
    **dict.fromkeys(
        (
            f"arith.{x}"
            for x in [
                "extf",
                "truncf",
                "extsi",
                "extui",
                "trunci",
                "sitofp",
                "uitofp",
                "index_cast",
                "index_castui",
            ]
        ),
        np.asarray,
    ),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), lambda x: x.astype(np.int64)),
    "arith.andi": np.bitwise_and,
    "arith.divf": np.divide,
    "arith.floordivsi": np.floor_divide,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.negf": np.negative,
    "arith.ori": np.bitwise_or,
    "arith.select": np.where,
    "arith.shli": np.left_shift,
    "arith.xori": np.bitwise_xor,
    "math.erf": np.vectorize(math.erf, otypes=[float]),
    "math.fma": lambda x, y, z: x.astype(float) * y + z,
    "math.roundeven": np.rint,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
}
_ORDERS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def compact(array: Array) -> Array:
    """One element along each axis that is only a broadcast."""
    return np.asarray(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)])


def as_number(array: Array, element: str, *, signed: bool = True) -> Array:
    """In a type that numpy can do arithmetic on."""
    bits = bit_width(element)
    if is_float(element):
        return array if bits >= 32 else array.astype(np.float32)
    if bits < 8:
        number = array.astype(np.int8)
        return np.asarray(number & (1 << bits) - 1 if not signed else -number if bits == 1 else number)
    return array if signed else array.view(f"u{bits // 8}")


def run(op: ir.Operation, known: Arrays) -> list[Array]:
    """An op's results, where everything that it reads is known."""
    with np.errstate(all="ignore"):
        if generic := Generic.of(op):
            return _run_generic(generic, known)
        if (not len(op.regions) and not op.name.startswith("tensor.")) or op.name == "tensor.extract":
            return [_run_scalar(op, known, ())]
        return [_move(op, [known[value] for value in op.operands])]


def _move(op: ir.Operation, operands: list[Array]) -> Array:
    shape = shape_of(op.result)
    if op.name == "tensor.empty":
        return np.broadcast_to(np.zeros((), dtype_of(type_of(op.result))), shape)
    if op.name in RESHAPES:
        return operands[0].reshape(shape)
    if op.name == "tensor.concat":
        return np.concatenate(operands, op.attributes["dim"].value)
    if op.name == "tensor.extract_slice":
        return np.asarray(operands[0][_slices(op)]).reshape(shape)
    if op.name == "tensor.insert_slice" and len(operands) == 2:
        result = operands[1].copy()
        result[_slices(op)] = operands[0].reshape(integers(op, "static_sizes"))
        return result
    if op.name == "tensor.pad" and (filler := pad_value(op).constant) is not None:
        widths = list(zip(integers(op, "static_low"), integers(op, "static_high"), strict=True))
        if min(map(min, widths), default=0) >= 0:
            return np.pad(operands[0], widths, constant_values=np.array(filler).astype(operands[0].dtype))
    raise NotConstantError


def _slices(op: ir.Operation) -> tuple[slice, ...]:
    parts = zip(*(integers(op, f"static_{name}") for name in ("offsets", "sizes", "strides")), strict=True)
    return tuple(
        slice(at, at + size * step if at + size * step >= 0 else None, step) for at, size, step in parts
    )


def _run_generic(generic: Generic, known: Arrays) -> list[Array]:
    extents, results = generic.extents, list(generic.op.results)
    whole = [range(extent) for extent in extents]
    if generic.reduced_size == 1:
        values = _run_body(generic, known, whole)
        totals = [values[each] for each in generic.yielded]
    elif len(results) == 1 and (combiner := generic.combiner(0)) and 0 < math.prod(extents) <= _MAX_STEPS:
        name, element = combiner[0].name, type_of(results[0])
        signed, longest = not name.endswith("ui"), max(generic.reduced, key=extents.__getitem__)
        total = as_number(_operand(generic, generic.first_output, known, whole), element, signed=signed)
        step = max(1, _SLICE * extents[longest] // math.prod(extents))
        for start in range(0, extents[longest], step):
            ranges = [each[start : start + step] if n == longest else each for n, each in enumerate(whole)]
            steps = as_number(_run_body(generic, known, ranges)[combiner[1]], element, signed=signed)
            steps = np.broadcast_to(steps, [len(each) for each in ranges])
            ufunc: Any = _OPS[name]
            total = ufunc(total, ufunc.reduce(steps, tuple(generic.reduced), keepdims=True))
        totals = [_as_element(total, element)]
    else:
        raise NotConstantError
    kept = [1 if n in generic.reduced else extent for n, extent in enumerate(extents)]
    arrays = []
    for loops, result, total in zip(
        generic.loop_numbers[generic.first_output :], results, totals, strict=True
    ):
        order = list(dict.fromkeys([*(loop for loop in loops if loop is not None), *range(len(extents))]))
        arrays.append(np.broadcast_to(total, kept).transpose(order).reshape(shape_of(result)))
    return arrays


def _run_body(generic: Generic, known: Arrays, ranges: list[range]) -> dict[ir.Value, Array]:
    arguments = list(generic.body.arguments)
    values = {value: known[value] for op in generic.body_ops for value in op.operands if value in known}
    values.update({value: known[value] for value in generic.yielded if value in known})
    values.update({arguments[n]: _operand(generic, n, known, ranges) for n in generic.read_operands})
    for op in generic.body_ops:
        if len(op.regions) or (op.name == "cf.assert" and not values[op.operands[0]].all()):
            raise NotConstantError
        if len(op.results):
            values[op.result] = _run_scalar(op, values, ranges)
    return values


def _operand(generic: Generic, n: int, known: Arrays, ranges: list[range]) -> Array:
    """An operand with one axis per loop."""
    array, loops = compact(known[generic.operands[n]]), generic.loop_numbers[n]
    plain = [loop for loop in loops if loop is not None]
    if len(set(plain)) < len(loops):
        grid = [_positions(ranges, loop) for loop in range(len(ranges))]
        indices = (
            evaluate_index(expr, grid) if size > 1 else 0
            for expr, size in zip(generic.maps[n], array.shape, strict=True)
        )
        return np.asarray(array[tuple(indices)])
    parts = (
        slice(ranges[x].start, ranges[x].stop) if size > 1 else slice(1)
        for x, size in zip(plain, array.shape, strict=True)
    )
    ordered = np.asarray(array[tuple(parts)]).transpose(np.argsort(plain).astype(int))
    return np.expand_dims(ordered, [loop for loop in range(len(ranges)) if loop not in plain])


def _positions(ranges: Sequence[range], loop: int) -> Array:
    shape = [-1 if n == loop else 1 for n in range(len(ranges))]
    return np.arange(ranges[loop].start, ranges[loop].stop).reshape(shape)


def _run_scalar(op: ir.Operation, values: Arrays, ranges: Sequence[range]) -> Array:
    name, element, operands = op.name, type_of(op.result), [values[value] for value in op.operands]
    if (array := read_constant(op.result)) is not None:
        return array
    if name == "linalg.index":
        return _positions(ranges, op.attributes["dim"].value)
    if name == "affine.apply" and not op.attributes["map"].value.n_symbols:
        return np.asarray(evaluate_index(op.attributes["map"].value.results[0], operands))
    if name == "tensor.extract":
        table, *indices = operands
        if not all(((i >= 0) & (i < size)).all() for i, size in zip(indices, table.shape, strict=True)):
            raise NotConstantError
        return np.asarray(table[tuple(indices)])
    if name == "arith.bitcast":
        return operands[0].view(dtype_of(element))
    predicate = predicate_name(op) if name in ("arith.cmpi", "arith.cmpf") else ""
    signed = not (name.endswith("ui") or name == "arith.uitofp" or predicate.startswith("u"))
    numbers = [
        as_number(x, type_of(value), signed=signed) for x, value in zip(operands, op.operands, strict=True)
    ]
    if predicate:
        return _compare(predicate, *numbers)
    if name not in _OPS:
        raise NotConstantError
    return _as_element(_OPS[name](*numbers), element)


def _compare(predicate: str, left: Array, right: Array) -> Array:
    unordered = np.isnan(left) | np.isnan(right)
    if predicate[-2:] not in _ORDERS:
        return np.asarray({"ord": ~unordered, "uno": unordered}.get(predicate, predicate == "true"))
    holds = _ORDERS[predicate[-2:]](left, right)
    return np.asarray(holds | unordered if predicate.startswith("u") else holds & ~unordered)


def _as_element(number: Any, element: str) -> Array:
    array = np.asarray(number)
    return np.asarray(array & 1 if element == "i1" else array).astype(dtype_of(element), copy=False)
