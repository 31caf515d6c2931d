"""Builders of linalg.generic ops and of the scalar code inside them, on static builtin tensors."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt
from torch_mlir import ir
from torch_mlir.dialects import arith, cf, scf, tensor

from dialect_passes._ir.dtypes import DType, bit_width, dtype_of, element_type, is_float, type_name

Shape = Sequence[int]


def shape_of(value: ir.Value) -> tuple[int, ...]:
    return tuple(value.type.shape)


def cast(name: str, type_: ir.Type, value: ir.Value) -> ir.Value:
    """An op of one operand that the bindings have no builder for."""
    return ir.Operation.create(name, [type_], [value]).result


def empty(shape: Shape, element: ir.Type) -> ir.Value:
    return ir.Operation.create("tensor.empty", [ir.RankedTensorType.get(list(shape), element)]).result


def generic(
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    maps: Sequence[ir.AffineMap],
    body: Callable[..., Sequence[ir.Value]],
    reductions: int = 0,
) -> list[ir.Value]:
    """The last `reductions` loops reduce. `body` takes an element of each input, then of each output."""
    kinds = ["parallel"] * (maps[0].n_dims - reductions) + ["reduction"] * reductions
    attributes = {
        "indexing_maps": ir.ArrayAttr.get([ir.AffineMapAttr.get(each) for each in maps]),
        "iterator_types": ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{k}>") for k in kinds]),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(inputs), len(outputs)]),
    }
    operands = [*inputs, *outputs]
    op = ir.Operation.create("linalg.generic", [each.type for each in outputs], operands, attributes, regions=1)
    block = op.regions[0].blocks.append(*(each.type.element_type for each in operands))
    with ir.InsertionPoint(block):
        ir.Operation.create("linalg.yield", operands=list(body(*block.arguments)))
    return list(op.results)


def projection(rank: int, dimensions: Sequence[int]) -> ir.AffineMap:
    return ir.AffineMap.get(rank, 0, [ir.AffineDimExpr.get(each) for each in dimensions])


def loop_indices(count: int) -> list[ir.Value]:
    """The first `count` indices of the enclosing generic."""
    i64 = ir.IntegerType.get_signless(64)
    return [
        ir.Operation.create(
            "linalg.index", [ir.IndexType.get()], attributes={"dim": ir.IntegerAttr.get(i64, each)}
        ).result
        for each in range(count)
    ]


def generate(shape: Shape, dtype: npt.DTypeLike, body: Callable[[list[ir.Value]], ir.Value]) -> ir.Value:
    """The tensor whose element at each index is `body(index)`."""
    output, identity = empty(shape, element_type(dtype)), ir.AffineMap.get_identity(len(shape))
    return generic([], [output], [identity], lambda _: [body(loop_indices(len(shape)))])[0]


def elementwise(inputs: Sequence[ir.Value], dtype: npt.DTypeLike, body: Callable[..., ir.Value]) -> ir.Value:
    """`body` of corresponding elements, with numpy's broadcasting."""
    shape = np.broadcast_shapes(*(shape_of(each) for each in inputs))
    maps = [_broadcast_map(shape_of(each), shape) for each in inputs] + [ir.AffineMap.get_identity(len(shape))]
    return generic(inputs, [empty(shape, element_type(dtype))], maps, lambda *args: [body(*args[:-1])])[0]


def _broadcast_map(shape: Shape, target: Shape) -> ir.AffineMap:
    expressions = [
        ir.AffineDimExpr.get(dimension) if size == target[dimension] else ir.AffineConstantExpr.get(0)
        for dimension, size in enumerate(shape, len(target) - len(shape))
    ]
    return ir.AffineMap.get(len(target), 0, expressions)


def reshape(value: ir.Value, shape: Shape) -> ir.Value:
    old, new = shape_of(value), tuple(shape)
    if old == new:
        return value
    type_ = ir.RankedTensorType.get(list(new), value.type.element_type)
    if len(old) > len(new) and (groups := _groups(old, new)) is not None:
        return tensor.collapse_shape(type_, value, groups)
    if len(old) < len(new) and (groups := _groups(new, old)) is not None:
        return tensor.expand_shape(type_, value, groups, [], list(new))
    return reshape(reshape(value, [math.prod(old)]), new)


def _groups(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """The runs of `fine`'s dimensions that make up each of `coarse`'s, if there are such."""
    if len(coarse) <= 1:
        return [list(range(len(fine)))] * len(coarse)
    groups, start = [], 0
    for index, size in enumerate(coarse):
        ends = range(start + 1, len(fine) + 1) if index < len(coarse) - 1 else [len(fine)]
        end = next((each for each in ends if each > start and math.prod(fine[start:each]) == size), None)
        if end is None:
            return None
        groups.append(list(range(start, end)))
        start = end
    return groups


def scalar(number: float, dtype: npt.DTypeLike) -> ir.Value:
    return arith.constant(element_type(dtype), float(number) if is_float(type_name(dtype)) else int(number))


def index(number: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), int(number))


def to_index(value: ir.Value) -> ir.Value:
    return value if isinstance(value.type, ir.IndexType) else arith.index_cast(ir.IndexType.get(), value)


def convert(value: ir.Value, dtype: npt.DTypeLike, source: DType | None = None) -> ir.Value:
    """A scalar as another type. `source` is needed only to say that the value is unsigned."""
    old, new, type_ = str(value.type), type_name(dtype), element_type(dtype)
    unsigned = old == "i1" or (dtype_of(old) if source is None else source).name.startswith("u")
    widens = bit_width(new) > bit_width(old)
    if old == new:
        return value
    if old == "index":
        return convert(arith.index_cast(element_type(np.int64), value), dtype)
    if is_float(old) and is_float(new):
        if bit_width(old) == bit_width(new):
            return convert(convert(value, np.float32), dtype)
        return arith.extf(type_, value) if widens else arith.truncf(type_, value)
    if is_float(old):
        return arith.fptoui(type_, value) if np.dtype(dtype).name.startswith("u") else arith.fptosi(type_, value)
    if is_float(new):
        return arith.uitofp(type_, value) if unsigned else arith.sitofp(type_, value)
    if widens:
        return arith.extui(type_, value) if unsigned else arith.extsi(type_, value)
    return arith.trunci(type_, value)


def compare(predicate: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """An integer comparison, by arith's name for it."""
    return arith.cmpi(arith.CmpIPredicate[predicate], left, right)


def require_in_range(position: ir.Value, size: int, message: str) -> None:
    """Reports an integer outside [0, size) after the run."""
    cf.assert_(compare("ult", position, arith.constant(position.type, size)), message)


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
