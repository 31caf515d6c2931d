"""Reads how each element of a tensor is computed, across the bodies of elementwise ops.

A *term* is a tensor, or a scalar in the body of an elementwise linalg op. Either stands for one value at
each position of the same shape. So `%product` and `%y` below are the same term, and so are `%a` and `%x`:

    %y = linalg.generic ins(%x) ... { ^bb0(%a, %out):
        %product = arith.mulf %a, %scale
        linalg.yield %product }
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline_errors import CompileError, ModelError
from pipeline_ir.constants import read_constant
from pipeline_ir.dtypes import Array, bit_width, dtype_of, is_float
from pipeline_ir.structured import Structured
from pipeline_ir.tensors import RESHAPES
from pipeline_ir.traversal import producer
from pipeline_ir.values import is_static, type_of

_CONVERSIONS = ("arith.extf", "arith.truncf", "arith.extsi", "arith.trunci", "arith.sitofp")
_UNSIGNED_CONVERSIONS = ("arith.extui", "arith.uitofp")
_NUMBERS = ("i8", "i16", "i32", "i64", "bf16", "f16", "f32", "f64")
# How many conversions and reshapes may lie between a constant and its use.
_CONSTANT_DEPTH = 8


@dataclass(frozen=True)
class Aligned:
    """A term as an `Expression`. It sees through elementwise ops, and stops at any that moves elements."""

    value: ir.Value

    @property
    def type(self) -> str:
        return type_of(self.value)

    @property
    def constant(self) -> float | None:
        return number_of(self.value)

    def match(self, *names: str) -> list["Aligned"]:
        op = definition(self.value, *names)
        return [] if op is None else [Aligned(operand) for operand in op.operands]


def tensor_of(term: ir.Value) -> ir.Value | None:
    """The tensor that holds the term at every position, where there is one."""
    if isinstance(term.type, ir.RankedTensorType):
        return term
    loaded = load_of(term)
    return loaded[0].op.operands[loaded[1]] if loaded and loaded[0].is_aligned(loaded[1]) else None


def definition(term: ir.Value, *names: str) -> ir.Operation | None:
    """The op that computes a term, provided that it has one of `names`. Its operands are terms too."""
    tensor = tensor_of(term)
    if tensor is None:
        return producer(term, *names)
    elementwise = Structured.of(producer(tensor))
    if elementwise is None:
        return producer(tensor, *names)
    op = producer(elementwise.yielded, *names)
    return op if op is not None and elementwise.is_parallel and elementwise.is_pure else None


def table_of(term: ir.Value, depth: int = _CONSTANT_DEPTH) -> Array | None:
    """A constant term, as an array that broadcasts to the term's shape."""
    if not depth:
        return None
    if loaded := load_of(term):
        return _loaded_table(*loaded, depth)
    op = producer(term)
    if op is None:
        return None
    if op.name == "arith.constant":
        return _without_splat(known_constant(term))
    if op.name in (*_CONVERSIONS, *_UNSIGNED_CONVERSIONS):
        table = table_of(op.operands[0], depth - 1)
        return None if table is None else _convert(table, op)
    if op.name in (*RESHAPES, "tensor.extract", "tensor.splat"):
        table = table_of(op.operands[0], depth - 1)
        if table is not None and table.ndim and op.name in RESHAPES and is_static(term):
            return np.broadcast_to(table, op.operands[0].type.shape).reshape(term.type.shape)
        return table if table is not None and not table.ndim else None
    elementwise = Structured.of(op)
    return table_of(elementwise.yielded, depth - 1) if elementwise and elementwise.is_parallel else None


def known_constant(value: ir.Value) -> Array | None:
    """To a rewrite, a constant that was elided, or has a type that numpy lacks, is just not known."""
    try:
        return read_constant(value)
    except (CompileError, ModelError):
        return None


def number_of(term: ir.Value) -> float | None:
    """A constant term that is the same at every position."""
    table = table_of(term)
    return None if table is None or table.ndim else table.item()


def place_axes(table: Array, dims: Mapping[int, int], rank: int) -> Array:
    """A table of another rank, with each axis longer than one moved to where `dims` says."""
    axes = [axis for axis, size in enumerate(table.shape) if size > 1]
    shape = [1] * rank
    for axis in axes:
        shape[dims[axis]] = table.shape[axis]
    return table.squeeze().transpose(np.argsort([dims[axis] for axis in axes])).reshape(shape)


def load_of(term: ir.Value) -> tuple[Structured, int] | None:
    """The op and the input, where the term is an element that a linalg op has loaded."""
    if not isinstance(term, ir.BlockArgument):
        return None
    structured = Structured.of(term.owner.owner.operation)
    operand = structured.input_of(term) if structured else None
    return None if structured is None or operand is None else (structured, operand)


def _loaded_table(structured: Structured, operand: int, depth: int) -> Array | None:
    table = table_of(structured.op.operands[operand], depth - 1)
    if table is None or not table.ndim:
        return table
    followed = structured.followed(operand)
    axes = [dim for dim, size in enumerate(table.shape) if size != 1]
    if any(axis not in followed for axis in axes) or len({followed[axis] for axis in axes}) < len(axes):
        return None
    return place_axes(table, followed, structured.op.result.type.rank)


def _without_splat(array: Array | None) -> Array | None:
    if array is None or not array.size:
        return None
    return array if array.size > 1 and any(array.strides) else np.asarray(array.flat[0])


def _convert(table: Array, op: ir.Operation) -> Array | None:
    if table.dtype == np.bool_ or type_of(op.result) not in _NUMBERS:
        return None
    source = type_of(op.operands[0])
    # numpy cannot convert between all the narrow types directly.
    table = table.astype(np.float64 if is_float(source) else np.int64)
    if op.name in _UNSIGNED_CONVERSIONS:
        table = table.astype(np.uint64) & np.uint64((1 << bit_width(source)) - 1)
    with np.errstate(over="ignore"):
        return table.astype(dtype_of(type_of(op.result)))
