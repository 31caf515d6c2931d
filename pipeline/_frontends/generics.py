"""Builders of linalg.generic ops and their scalar code, with numpy's types and broadcasting."""

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt
from torch_mlir import ir
from torch_mlir.dialects import arith, cf, scf

from dialect_passes._ir import build
from dialect_passes._ir.dtypes import DType, is_float, type_name

Shape = Sequence[int]


def shape_of(value: ir.Value) -> tuple[int, ...]:
    return tuple(value.type.shape)


def generate(
    shape: Shape, element: npt.DTypeLike | ir.Type, body: Callable[[list[ir.Value]], ir.Value]
) -> ir.Value:
    """The tensor whose element at each index is `body(index)`."""
    output = build.empty(shape, element if isinstance(element, ir.Type) else type_name(element))
    loops = range(len(shape))
    return build.generic([], [output], [loops], lambda _: body([build.loop_index(each) for each in loops]))[0]


def elementwise(inputs: Sequence[ir.Value], dtype: npt.DTypeLike, body: Callable[..., ir.Value]) -> ir.Value:
    """`body` of corresponding elements, with numpy's broadcasting."""
    shape = np.broadcast_shapes(*(shape_of(each) for each in inputs))
    maps = [broadcast_indexing(shape_of(each), shape) for each in inputs]
    output = build.empty(shape, type_name(dtype))
    return build.generic(inputs, [output], [*maps, range(len(shape))], lambda *args: body(*args[:-1]))[0]


def broadcast_indexing(
    shape: Shape, target: Shape, loops: Sequence[int] | None = None
) -> list[int | ir.AffineExpr]:
    """How to read `shape` as `target`, whose dimensions are run by `loops`."""
    loops = range(len(target)) if loops is None else loops
    return [
        loops[dimension] if size == target[dimension] else ir.AffineConstantExpr.get(0)
        for dimension, size in enumerate(shape, len(target) - len(shape))
    ]


def scalar(number: float, dtype: npt.DTypeLike) -> ir.Value:
    return build.scalar(number, type_name(dtype))


def index(number: int) -> ir.Value:
    return build.scalar(number, "index")


def to_index(value: ir.Value) -> ir.Value:
    return build.convert(value, "index")


def convert(value: ir.Value, dtype: npt.DTypeLike, source: DType | None = None) -> ir.Value:
    """A scalar as another type. `source` is needed only to say that the value is unsigned."""
    if isinstance(value.type, ir.IndexType):
        value = build.convert(value, "i64")
    integer = np.dtype(dtype) if is_float(str(value.type)) else source
    unsigned = str(value.type) == "i1" or (integer is not None and integer.name.startswith("u"))
    return build.convert(value, type_name(dtype), signed=not unsigned)


def compare(predicate: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """An integer comparison, by arith's name for it."""
    return arith.cmpi(arith.CmpIPredicate[predicate], left, right)


def require_in_range(position: ir.Value, size: int, message: str) -> None:
    """Reports an integer outside [0, size) after the run."""
    cf.assert_(compare("ult", position, build.scalar(size, position.type)), message)


def loop(
    start: ir.Value,
    stop: ir.Value,
    initial: Sequence[ir.Value],
    body: Callable[..., Sequence[ir.Value]],
) -> list[ir.Value]:
    """An scf.for. `body` takes the index and the carried values, and returns their next ones."""
    op = scf.ForOp(start, stop, index(1), list(initial))
    with ir.InsertionPoint(op.body):
        scf.yield_(list(body(op.induction_variable, *op.inner_iter_args)))
    return list(op.results)
