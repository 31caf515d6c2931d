"""Computes values of the IR with numpy. A broadcast stays a view throughout, and so costs nothing."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline_ir.affine import evaluate_index
from pipeline_ir.constants import read_constant
from pipeline_ir.dtypes import Array, bit_width, dtype_of
from pipeline_ir.scalar_ops import FUNCTIONS, NotConstantError, as_element, as_number, compute, storage_of
from pipeline_ir.structured import Structured, is_linalg, read_values
from pipeline_ir.tensors import RESHAPES
from pipeline_ir.traversal import arguments_of, integers, is_used, producer, returned_values, top_level_ops
from pipeline_ir.values import is_static, is_tensor, shape_of, size_of

Arrays = Mapping[ir.Value, Array]

# A reduction is taken in slices of about this many steps, and one of many more is left to the device.
_SLICE, _MAX_STEPS = 1 << 22, 1 << 29
# A reduction whose steps must be taken one by one is left to the device past this many.
_MAX_ORDERED_STEPS = 16
_REINTERPRETATIONS = (
    *("arith.bitcast", "tensor.bitcast", "tensor.cast", "quant.scast", "builtin.unrealized_conversion_cast"),
)


class Evaluator:
    """Computes values on demand, from constants and from those that are `given`."""

    def __init__(self, given: Arrays | None = None) -> None:
        self.known = dict(given or {})
        self._visited = set(self.known)

    def get(self, value: ir.Value) -> Array | None:
        """None where that takes other inputs, or an op that has to run on a device."""
        pending = [value]
        while pending:
            op = producer(pending[-1])
            if op is None or pending[-1] in self._visited:
                pending.pop()
                continue
            reads = read_values(op)
            waiting = [read for read in reads if read not in self._visited and producer(read)]
            pending += waiting
            if not waiting:
                self._visited.update(op.results)
                self.known.update(zip(op.results, self._results(op, reads), strict=False))
        return self.known.get(value)

    def compute(self, op: ir.Operation, reads: list[ir.Value]) -> list[Array]:
        """An op's results, where all that it reads is known. A subclass may decline, by giving none."""
        try:
            with np.errstate(all="ignore"):
                return _run(op, self.known)
        except NotConstantError:
            return []

    def _results(self, op: ir.Operation, reads: list[ir.Value]) -> list[Array]:
        if any(is_tensor(result) and not is_static(result) for result in op.results):
            return []
        if len(op.results) and not any(map(size_of, op.results)):
            return [np.empty(shape_of(result), dtype_of(storage_of(result))) for result in op.results]
        return self.compute(op, reads) if all(read in self.known for read in reads) else []


def without_broadcast(array: Array) -> Array:
    """One element along each axis that is only a broadcast."""
    return np.asarray(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)])


def _run(op: ir.Operation, known: Arrays) -> list[Array]:
    if is_linalg(op):
        return _run_loops(Structured(op), known)
    if len(op.results) != 1:
        raise NotConstantError
    if op.name.startswith("tensor.") and op.name not in ("tensor.extract", *_REINTERPRETATIONS):
        return [_move(op, known)]
    return [_run_scalar(op, known, ())]


def _move(op: ir.Operation, known: Arrays) -> Array:
    shape, operands = shape_of(op.result), [known[value] for value in op.operands]
    if op.name == "tensor.empty":
        return np.broadcast_to(np.zeros((), dtype_of(storage_of(op.result))), shape)
    if op.name in (*RESHAPES, "tensor.reshape"):
        return operands[0].reshape(shape)
    if op.name == "tensor.concat":
        return np.concatenate(operands, op.attributes["dim"].value)
    if op.name == "tensor.extract_slice" and len(operands) == 1:
        return np.asarray(operands[0][_slices(op)]).reshape(shape)
    if op.name == "tensor.insert_slice" and len(operands) == 2:
        result = operands[1].copy()
        result[_slices(op)] = operands[0].reshape(integers(op, "static_sizes"))
        return result
    if op.name == "tensor.pad" and len(operands) == 1 and not any(map(is_used, arguments_of(op))):
        filler = _run_block(op, known, {}, ())[returned_values(op)[0]]
        widths = list(zip(integers(op, "static_low"), integers(op, "static_high"), strict=True))
        if min(map(min, widths), default=0) >= 0:
            return np.pad(operands[0], widths, constant_values=filler)
    raise NotConstantError


def _slices(op: ir.Operation) -> tuple[slice, ...]:
    parts = zip(*(integers(op, f"static_{name}") for name in ("offsets", "sizes", "strides")), strict=True)
    return tuple(
        slice(at, at + size * step if at + size * step >= 0 else None, step) for at, size, step in parts
    )


def _run_loops(generic: Structured, known: Arrays) -> list[Array]:
    loop_sizes, results = generic.loop_sizes, list(generic.op.results)
    whole = [range(size) for size in loop_sizes]
    if generic.reduced_size == 1:
        values = _run_body(generic, known, whole)
        totals = [values[yielded] for yielded in generic.yields]
    elif len(results) == 1 and (combiner := generic.combiner(0)) and 0 < math.prod(loop_sizes) <= _MAX_STEPS:
        name, element = combiner[0].name, storage_of(results[0])
        signed, longest = not name.endswith("ui"), max(generic.reduced, key=loop_sizes.__getitem__)
        total = as_number(_operand(generic, generic.first_output, known, whole), element, signed=signed)
        step = max(1, _SLICE * loop_sizes[longest] // math.prod(loop_sizes))
        for start in range(0, loop_sizes[longest], step):
            ranges = [
                loop_range[start : start + step] if n == longest else loop_range
                for n, loop_range in enumerate(whole)
            ]
            steps = as_number(_run_body(generic, known, ranges)[combiner[1]], element, signed=signed)
            steps = np.broadcast_to(steps, [len(loop_range) for loop_range in ranges])
            ufunc: Any = FUNCTIONS[name]
            total = ufunc(total, ufunc.reduce(steps, tuple(generic.reduced), keepdims=True))
        totals = [as_element(total, element)]
    elif len(results) == 1 and 0 < generic.reduced_size <= _MAX_ORDERED_STEPS:
        totals = [_operand(generic, generic.first_output, known, whole)]
        for position in itertools.product(*map(range, generic.reduced_shape)):
            at = dict(zip(generic.reduced, position, strict=True))
            ranges = [
                loop_range[at[n] :][:1] if n in at else loop_range for n, loop_range in enumerate(whole)
            ]
            totals = [_run_body(generic, known, ranges, totals)[generic.yielded]]
    else:
        raise NotConstantError
    kept = [1 if n in generic.reduced else size for n, size in enumerate(loop_sizes)]
    arrays = []
    for loops, result, total in zip(
        generic.loop_numbers[generic.first_output :], results, totals, strict=True
    ):
        order = list(dict.fromkeys([*(loop for loop in loops if loop is not None), *range(len(loop_sizes))]))
        arrays.append(np.broadcast_to(total, kept).transpose(order).reshape(shape_of(result)))
    return arrays


def _run_body(
    generic: Structured, known: Arrays, ranges: list[range], totals: Sequence[Array] = ()
) -> dict[ir.Value, Array]:
    arguments = arguments_of(generic.op)
    values = {arguments[n]: _operand(generic, n, known, ranges) for n in generic.read_operands}
    values.update(zip(arguments[generic.first_output :], totals, strict=False))
    return _run_block(generic.op, known, values, ranges)


def _run_block(
    owner: ir.Operation, known: Arrays, values: dict[ir.Value, Array], ranges: Sequence[range]
) -> dict[ir.Value, Array]:
    ops = top_level_ops(owner)
    read = (*(value for op in ops for value in op.operands), *returned_values(owner))
    values.update({value: known[value] for value in read if value in known})
    for op in ops:
        if (
            len(op.regions)
            or len(op.results) > 1
            or (op.name == "cf.assert" and not values[op.operands[0]].all())
        ):
            raise NotConstantError
        if len(op.results):
            values[op.result] = _run_scalar(op, values, ranges)
    return values


def _operand(generic: Structured, n: int, known: Arrays, ranges: list[range]) -> Array:
    """An operand with one axis per loop."""
    array, loops = without_broadcast(known[generic.operands[n]]), generic.loop_numbers[n]
    plain = [loop for loop in loops if loop is not None]
    if len(set(plain)) < len(loops):
        grid = [_positions(ranges, loop) for loop in range(len(ranges))]
        indices = (
            evaluate_index(expr, grid) if size > 1 else 0
            for expr, size in zip(generic.indices[n], array.shape, strict=True)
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
    name, operands = op.name, [values[value] for value in op.operands]
    if (array := read_constant(op.result)) is not None:
        return array.view(dtype_of(storage_of(op.result)))
    if name == "linalg.index":
        return _positions(ranges, op.attributes["dim"].value)
    if name == "affine.apply" and not op.attributes["map"].value.n_symbols:
        return np.asarray(evaluate_index(op.attributes["map"].value.results[0], operands))
    if name == "tensor.extract":
        table, *indices = operands
        if not all(((i >= 0) & (i < size)).all() for i, size in zip(indices, table.shape, strict=True)):
            raise NotConstantError
        return np.asarray(table[tuple(indices)])
    if name in _REINTERPRETATIONS and len(operands) == 1:
        return _reinterpreted(operands[0], storage_of(op.operands[0]), storage_of(op.result))
    return compute(op, operands)


def _reinterpreted(array: Array, source: str, target: str) -> Array:
    if bit_width(source) != bit_width(target):
        raise NotConstantError
    return array.view(dtype_of(target))
