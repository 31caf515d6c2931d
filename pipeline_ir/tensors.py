"""Builders for the ops that only move a static tensor's elements."""

import math
from collections.abc import Sequence

from torch_mlir import ir

from pipeline_ir.build import DYNAMIC, create, empty, i64_attribute, scalar, structured, tensor_type

RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")

Offsets = Sequence[int | ir.Value]


def reshape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """One collapse or expansion where that is enough, else one of each."""
    source, shape = value.type.shape, list(shape)
    if source == shape:
        return value
    if 0 in shape:
        return empty(shape, value.type.element_type)
    result = tensor_type(shape, value.type.element_type)
    if (groups := _groups(source, shape)) is not None:
        return create("tensor.collapse_shape", result, [value], {"reassociation": groups})
    if (groups := _groups(shape, source)) is not None:
        attributes = {"reassociation": groups, "static_output_shape": ir.DenseI64ArrayAttr.get(shape)}
        return create("tensor.expand_shape", result, [value], attributes)
    return reshape(reshape(value, [math.prod(shape)]), shape)


def is_one_reshape(source: list[int], shape: list[int]) -> bool:
    """Whether `reshape` builds at most one op."""
    return _groups(source, shape) is not None or _groups(shape, source) is not None


def transpose(value: ir.Value, permutation: Sequence[int]) -> ir.Value:
    shape = [value.type.shape[dim] for dim in permutation]
    output = empty(shape, value.type.element_type)
    attributes = {"permutation": ir.DenseI64ArrayAttr.get(list(permutation))}
    return structured("linalg.transpose", [value], [output], lambda x, _: x, attributes).result


def broadcast(value: ir.Value, shape: Sequence[int], added: Sequence[int]) -> ir.Value:
    output = empty(shape, value.type.element_type)
    attributes = {"dimensions": ir.DenseI64ArrayAttr.get(list(added))}
    return structured("linalg.broadcast", [value], [output], lambda x, _: x, attributes).result


def concat(values: Sequence[ir.Value], dim: int) -> ir.Value:
    shape = values[0].type.shape
    shape[dim] = sum(value.type.shape[dim] for value in values)
    attributes = {"dim": i64_attribute(dim)}
    return create("tensor.concat", tensor_type(shape, values[0].type.element_type), values, attributes)


def pad(value: ir.Value, low: Sequence[int], high: Sequence[int], filler: ir.Value) -> ir.Value:
    shape = [sum(sizes) for sizes in zip(low, value.type.shape, high, strict=True)]
    attributes = {
        "static_low": ir.DenseI64ArrayAttr.get(list(low)),
        "static_high": ir.DenseI64ArrayAttr.get(list(high)),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 0, 0]),
    }
    op = ir.Operation.create("tensor.pad", [tensor_type(shape, filler.type)], [value], attributes, regions=1)
    with ir.InsertionPoint(op.regions[0].blocks.append(*[ir.IndexType.get()] * len(shape))):
        ir.Operation.create("tensor.yield", [], [filler])
    return op.result


def pad_to(value: ir.Value, shape: Sequence[int], filler: float) -> ir.Value:
    """Padded at the end of each dimension, or the value itself if it has that shape."""
    high = [wanted - size for wanted, size in zip(shape, value.type.shape, strict=True)]
    return pad(value, [0] * len(high), high, scalar(filler, value.type.element_type)) if any(high) else value


def extract_slice(
    value: ir.Value,
    offsets: Offsets,
    sizes: Sequence[int],
    strides: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
) -> ir.Value:
    """`shape` is the result's, where it drops some of the unit `sizes`."""
    result = tensor_type(sizes if shape is None else shape, value.type.element_type)
    return _slice_op("tensor.extract_slice", result, [value], offsets, sizes, strides)


def take(value: ir.Value, positions: Sequence[range]) -> ir.Value:
    """The slice at some positions of each dimension, or the value itself if that is all of them."""
    sizes = [len(each) for each in positions]
    if sizes == value.type.shape:
        return value
    return extract_slice(value, [each.start for each in positions], sizes, [each.step for each in positions])


def insert_slice(
    value: ir.Value,
    destination: ir.Value,
    offsets: Offsets,
    sizes: Sequence[int],
    strides: Sequence[int] | None = None,
) -> ir.Value:
    return _slice_op("tensor.insert_slice", destination.type, [value, destination], offsets, sizes, strides)


def _slice_op(
    name: str,
    result: ir.Type,
    tensors: list[ir.Value],
    offsets: Offsets,
    sizes: Sequence[int],
    strides: Sequence[int] | None,
) -> ir.Value:
    dynamic = [each for each in offsets if isinstance(each, ir.Value)]
    attributes = {
        "static_offsets": ir.DenseI64ArrayAttr.get([x if isinstance(x, int) else DYNAMIC for x in offsets]),
        "static_sizes": ir.DenseI64ArrayAttr.get(list(sizes)),
        "static_strides": ir.DenseI64ArrayAttr.get(list(strides or [1] * len(sizes))),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1] * len(tensors) + [len(dynamic), 0, 0]),
    }
    return create(name, result, tensors + dynamic, attributes)


def _groups(fine: list[int], coarse: list[int]) -> ir.Attribute | None:
    """The reassociation that collapses one shape into the other, if there is one."""
    groups: list[list[int]] = []
    at = 0
    for size in coarse:
        start, product = at, 1
        while at < len(fine) and (at == start or product < size):
            product *= fine[at]
            at += 1
        if at == start or product != size:
            return None
        groups.append(list(range(start, at)))
    if groups:
        groups[-1] += range(at, len(fine))
    return ir.ArrayAttr.get([ir.ArrayAttr.get([i64_attribute(d) for d in each]) for each in groups])
