"""Builders for the ops that only move a tensor's elements."""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from pipeline_ir.build import DYNAMIC, create, empty, i64_attribute, scalar, structured, tensor_type
from pipeline_ir.sizes import Dim, Size
from pipeline_ir.sizes.dynamic import build_dynamic, build_size, collapsed, sizes_of, type_shape

RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")

Offsets = Sequence[Dim | ir.Value]
# One element, or what builds the element at a position.
Filler = ir.Value | Callable[[list[ir.Value]], ir.Value]


def reshape(value: ir.Value, shape: Sequence[Dim], source: Sequence[Dim] | None = None) -> ir.Value:
    """One collapse or expansion where that is enough, else one of each.

    `source` is the value's own sizes, where the caller knows them in the terms of `shape`.
    """
    source, shape = list(sizes_of(value) if source is None else source), list(shape)
    if source == shape:
        return cast(value, type_shape(shape))
    if 0 in shape:
        return empty(shape, value.type.element_type)
    if (groups := _groups(source, shape)) is not None:
        result = tensor_type(type_shape(collapsed(source, groups)), _element(value))
        coarse = create("tensor.collapse_shape", result, [value], {"reassociation": _attribute(groups)})
        return cast(coarse, type_shape(shape))
    if (groups := _groups(shape, source)) is not None:
        value = cast(value, type_shape(collapsed(shape, groups)))
        static = ir.DenseI64ArrayAttr.get(type_shape(shape))
        attributes = {"reassociation": _attribute(groups), "static_output_shape": static}
        result = tensor_type(type_shape(shape), _element(value))
        return create("tensor.expand_shape", result, [value, *build_dynamic(shape)], attributes)
    flat_source, flat_shape = (collapsed(sizes, [range(len(sizes))]) for sizes in (source, shape))
    return reshape(reshape(value, flat_source, source), shape, flat_shape)


def is_one_reshape(source: Sequence[Dim], shape: Sequence[Dim]) -> bool:
    """Whether `reshape` builds at most one op."""
    return _groups(source, shape) is not None or _groups(shape, source) is not None


def cast(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """The same tensor, under a type that says more or less of its sizes."""
    if value.type.shape == list(shape):
        return value
    return create("tensor.cast", tensor_type(shape, _element(value)), [value])


def transpose(value: ir.Value, permutation: Sequence[int]) -> ir.Value:
    sizes = sizes_of(value)
    output = empty([sizes[dim] for dim in permutation], value.type.element_type)
    attributes = {"permutation": ir.DenseI64ArrayAttr.get(list(permutation))}
    return structured("linalg.transpose", [value], [output], lambda x, _: x, attributes).result


def broadcast(value: ir.Value, shape: Sequence[Dim], added: Sequence[int]) -> ir.Value:
    output = empty(shape, value.type.element_type)
    attributes = {"dimensions": ir.DenseI64ArrayAttr.get(list(added))}
    return structured("linalg.broadcast", [value], [output], lambda x, _: x, attributes).result


def concat(values: Sequence[ir.Value], dim: int) -> ir.Value:
    columns = list(zip(*(value.type.shape for value in values), strict=True))
    shape = [max(sizes) for sizes in columns]  # DYNAMIC is negative.
    shape[dim] = DYNAMIC if DYNAMIC in columns[dim] else sum(columns[dim])
    attributes = {"dim": i64_attribute(dim)}
    return create("tensor.concat", tensor_type(shape, values[0].type.element_type), values, attributes)


def pad(value: ir.Value, low: Sequence[Dim], high: Sequence[Dim], filler: Filler) -> ir.Value:
    shape = type_shape(sum(sizes) for sizes in zip(low, sizes_of(value), high, strict=True))
    lows, highs = build_dynamic(low), build_dynamic(high)
    attributes = {
        "static_low": ir.DenseI64ArrayAttr.get(type_shape(low)),
        "static_high": ir.DenseI64ArrayAttr.get(type_shape(high)),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, len(lows), len(highs)]),
    }
    result = tensor_type(shape, _element(value))
    op = ir.Operation.create("tensor.pad", [result], [value, *lows, *highs], attributes, regions=1)
    block = op.regions[0].blocks.append(*[ir.IndexType.get()] * len(shape))
    with ir.InsertionPoint(block):
        element = filler if isinstance(filler, ir.Value) else filler(list(block.arguments))
        ir.Operation.create("tensor.yield", [], [element])
    return op.result


def pad_to(value: ir.Value, shape: Sequence[int], filler: float) -> ir.Value:
    """Padded at the end of each dimension, or the value itself if it has that shape."""
    high = [wanted - size for wanted, size in zip(shape, value.type.shape, strict=True)]
    return pad(value, [0] * len(high), high, scalar(filler, value.type.element_type)) if any(high) else value


def extract_slice(
    value: ir.Value,
    offsets: Offsets,
    sizes: Sequence[Dim],
    strides: Sequence[Dim] | None = None,
    shape: Sequence[int] | None = None,
) -> ir.Value:
    """`shape` is the result's, where it drops some of the unit `sizes`."""
    result = tensor_type(type_shape(sizes) if shape is None else shape, value.type.element_type)
    return _slice_op("tensor.extract_slice", result, [value], offsets, sizes, strides)


def take_ranges(value: ir.Value, positions: Sequence[range]) -> ir.Value:
    """The slice at some positions of each dimension, or the value itself if that is all of them."""
    sizes = [len(taken) for taken in positions]
    if sizes == value.type.shape:
        return value
    return extract_slice(
        value, [taken.start for taken in positions], sizes, [taken.step for taken in positions]
    )


def insert_slice(
    value: ir.Value,
    destination: ir.Value,
    offsets: Offsets,
    sizes: Sequence[Dim],
    strides: Sequence[Dim] | None = None,
) -> ir.Value:
    return _slice_op("tensor.insert_slice", destination.type, [value, destination], offsets, sizes, strides)


def scatter(destination: ir.Value, indices: ir.Value, updates: ir.Value, dims: Sequence[int]) -> ir.Value:
    """`indices` is [N, len(dims)], and `updates` is [N, the destination's other dimensions]."""
    window = [1 if dim in dims else size for dim, size in enumerate(destination.type.shape)]
    source = reshape(updates, [updates.type.shape[0], *window])
    attributes = {"scatter_dims": ir.DenseI64ArrayAttr.get(list(dims)), "unique": ir.UnitAttr.get()}
    return create("tensor.scatter", destination.type, [source, destination, indices], attributes)


def _slice_op(
    name: str,
    result: ir.Type,
    tensors: list[ir.Value],
    offsets: Offsets,
    sizes: Sequence[Dim],
    strides: Sequence[Dim] | None,
) -> ir.Value:
    strides = strides or [1] * len(sizes)
    built = [build_size(offset) if isinstance(offset, Size) else offset for offset in offsets]
    dynamic = [[x for x in built if isinstance(x, ir.Value)], build_dynamic(sizes), build_dynamic(strides)]
    attributes = {
        "static_offsets": ir.DenseI64ArrayAttr.get([x if isinstance(x, int) else DYNAMIC for x in built]),
        "static_sizes": ir.DenseI64ArrayAttr.get(type_shape(sizes)),
        "static_strides": ir.DenseI64ArrayAttr.get(type_shape(strides)),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([1] * len(tensors) + list(map(len, dynamic))),
    }
    return create(name, result, [*tensors, *(x for segment in dynamic for x in segment)], attributes)


def _groups(fine: Sequence[Dim], coarse: Sequence[Dim]) -> list[list[int]] | None:
    """The reassociation that collapses one shape into the other, if there is one."""
    groups: list[list[int]] = []
    at = 0
    for size in coarse:
        start, total = at, 1
        while at < len(fine) and (at == start or total != size):
            total, at = total * fine[at], at + 1
        if at == start or total != size:
            return None
        groups.append(list(range(start, at)))
    if any(size != 1 for size in fine[at:]):
        return None
    if groups:
        groups[-1] += range(at, len(fine))
    return groups


def _attribute(groups: list[list[int]]) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.ArrayAttr.get([i64_attribute(d) for d in group]) for group in groups])


def _element(value: ir.Value) -> ir.Type:
    return value.type.element_type
