"""Writes a layer's new weights into the IR.

    codes[rows, depth] -> dequantize -> reshape and transpose for each reader

A function gets the codes once, in the order in which a kernel reads them.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from dialect_passes._quant.arithmetic import ElementFunction, evaluate, simplest
from dialect_passes._quantizer.layers import Layer, Reader
from pipeline_ir import build, tensors
from pipeline_ir.casts import dequantize
from pipeline_ir.constants import make_constant
from pipeline_ir.control import function_of, graph_ops
from pipeline_ir.dtypes import Array, dtype_of
from pipeline_ir.editing import replace_op
from pipeline_ir.quantization import Quantization
from pipeline_ir.remembering import forget_ops
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import dependencies, is_used, nested_ops, producer, symbol_name, users
from pipeline_ir.values import shape_of, type_of


@dataclass(frozen=True)
class Rounded:
    """A layer's matrix as `(codes - zeros) * scales`."""

    # [rows, depth]: signed integers of so many bits, or f16.
    codes: Array
    bits: int
    # [rows, groups]
    scales: Array
    zeros: Array | None
    # How many codes of a row share a scale. The last group may be short.
    group: int

    def matrix(self) -> Array:
        """The weights that it stands for, in f32."""
        cells = np.arange(self.codes.shape[1]) // self.group if self.scales.shape[1] > 1 else slice(None)
        zeros = 0 if self.zeros is None else self.zeros[:, cells]
        return (self.codes.astype(np.float32) - zeros) * self.scales[:, cells].astype(np.float32)


def store_weights(layer: Layer, rounded: Rounded) -> None:
    """Each reader's op stays, and now reads these. `erase_floats` then removes the old weights."""
    by_function: dict[str, list[Reader]] = defaultdict(list)
    for reader in layer.readers:
        by_function[symbol_name(function_of(reader.op))].append(reader)
    for readers in by_function.values():
        with ir.InsertionPoint(_first_user(readers)), ir.Location.name(layer.name):
            matrix = _decoded(rounded)
        for reader in readers:
            _redirect(reader, matrix)
    forget_ops()


def erase_floats(layers: Iterable[Layer]) -> None:
    """Removes the weights that nothing reads any more, with the ops that computed them."""
    erase_unused([reader.value for layer in layers for reader in layer.readers])


def erase_unused(values: Iterable[ir.Value]) -> None:
    """Removes the ops that compute these, as far as nothing else needs them."""
    forget_ops()
    candidates = set(values)
    functions = {symbol_name(op): op for op in map(function_of, filter(None, map(producer, candidates)))}
    for op in (op for function in functions.values() for op in reversed(graph_ops(function))):
        if len(op.results) == 1 and op.result in candidates and not is_used(op.result):
            candidates.update(dependencies(op))
            op.erase()
    forget_ops()


def _decoded(rounded: Rounded) -> ir.Value:
    is_integer, shape = rounded.codes.dtype != np.float16, rounded.codes.shape
    storage = f"{'i' if is_integer else 'f'}{rounded.bits}"
    codes = make_constant(rounded.codes.astype(dtype_of(storage)))
    zeros = np.zeros(()) if rounded.zeros is None else rounded.zeros
    has_short_group = shape[1] % rounded.group != 0 and rounded.scales.shape[1] > 1
    if is_integer and not has_short_group and _holds(dtype_of(storage), zeros):
        parameters = Quantization.make(storage, rounded.scales, zeros)
        if parameters.suits_a_type(shape):
            return dequantize(codes, parameters)
    steps: dict[str, Array] = {}
    if zeros.any():
        steps["arith.subf"] = _narrowest(zeros, dtype_of(storage), np.int8, np.float16)
    if (rounded.scales != 1).any():
        steps["arith.mulf"] = _narrowest(rounded.scales, np.float16, ml_dtypes.bfloat16)

    def formula(code: ir.Value, *parameters: ir.Value) -> ir.Value:
        weight = build.convert(code, "f32")
        for name, parameter in zip(steps, parameters, strict=False):
            weight = build.apply(name, weight, build.convert(parameter, "f32"))
        return weight

    if not has_short_group:
        return evaluate(ElementFunction(formula, [*map(simplest, steps.values())], "f32"), codes)
    cell = [0, ir.AffineFloorDivExpr.get(ir.AffineDimExpr.get(1), ir.AffineConstantExpr.get(rounded.group))]
    inputs, maps = [codes, *map(make_constant, steps.values())], [[0, 1], *[cell] * len(steps), [0, 1]]
    return build.generic(inputs, [build.empty(shape, "f32")], maps, formula)[0]


def _holds(dtype: npt.DTypeLike, table: Array) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return bool((table.astype(dtype).astype(np.float32) == table).all())


def _narrowest(table: Array, *dtypes: npt.DTypeLike) -> Array:
    """A lookup reads a table in the type that it has here."""
    return table.astype(next((dtype for dtype in dtypes if _holds(dtype, table)), np.float32))


def _first_user(readers: list[Reader]) -> ir.Operation:
    """The first op of the function that reads the weights, or that has such an op in a region."""
    first = None
    for op in (reader.user for reader in readers):
        while op.parent.name != "func.func":
            op = op.parent
        first = op if first is None or op.is_before_in_block(first) else first
    assert first is not None
    return first


def _redirect(reader: Reader, matrix: ir.Value) -> None:
    uses = [
        (op, number)
        for op in nested_ops(reader.user)
        for number, operand in enumerate(op.operands)
        if operand == reader.value and not (op == reader.op and _is_other_operand(reader, number))
    ]
    if not uses:
        return
    shape, element = shape_of(reader.value), type_of(reader.value)
    with ir.InsertionPoint(reader.user), reader.op.location:
        order = [*(axis for axis in range(len(shape)) if axis not in reader.axes), *reader.axes]
        is_in_order = list(reader.axes) == sorted(reader.axes)
        weights = tensors.reshape(matrix, shape if is_in_order else [shape[axis] for axis in order])
        if not is_in_order:
            weights = tensors.transpose(weights, [order.index(axis) for axis in range(len(shape))])
        if element != "f32" and not (uses == [(reader.op, uses[0][1])] and takes_f32(*uses[0])):
            weights = build.elementwise([weights], element, partial(build.convert, element=element))
    for op, number in uses:
        op.operands[number] = weights


def _is_other_operand(reader: Reader, number: int) -> bool:
    """The activations, or what a sum starts from."""
    op = Structured.of(reader.op)
    return op is not None and number in (reader.activation, op.first_output)


def takes_f32(op: ir.Operation, number: int) -> bool:
    """Makes an op that widens an f16 operand take it wide, so that no kernel has to round each to f16."""
    if (loops := Structured.of(op)) is None:
        return False
    casts = users(element := loops.body.arguments[number])
    if not all(cast.name == "arith.extf" and type_of(cast.result) == "f32" for cast in casts):
        return False
    element.set_type(ir.F32Type.get())
    for cast in casts:
        replace_op(cast, element)
    return True
