"""The ops that normal form lacks, as generics, views and updates."""

import math
from collections.abc import Callable

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.editing import clone_ops
from pipeline_ir.traversal import (
    arguments_of,
    integers,
    returned_values,
    top_level_ops,
)
from pipeline_ir.values import is_tensor, shape_of, type_of
from pipeline_kernels._passes.common.editing import hold_assertions
from pipeline_kernels._passes.common.softmax import softmax


def expansion(op: ir.Operation) -> Callable[[ir.Operation], list[ir.Value]] | None:
    if op.name.startswith(("arith.", "math.")) and len(op.operands) and is_tensor(op.results[0]):
        expand: Callable[[ir.Operation], list[ir.Value]] = _elementwise
    elif op.name in _EXPANSIONS and not (op.name == "tensor.extract_slice" and len(op.operands) == 1):
        expand = _EXPANSIONS[op.name]
    else:
        return None
    is_static = all(x.type.has_static_shape for x in (*op.operands, *op.results) if is_tensor(x))
    return expand if is_static else None


def _generate(result: ir.Value, element: Callable[[list[ir.Value]], ir.Value]) -> list[ir.Value]:
    return [build.generate(shape_of(result), type_of(result), element)]


def _elementwise(op: ir.Operation) -> list[ir.Value]:
    name = "arith.bitcast" if op.name == "tensor.bitcast" else op.name
    attributes = build.attributes_of(op)
    element, loops = op.result.type.element_type, range(len(shape_of(op.result)))
    maps = [loops if is_tensor(value) else [] for value in (*op.operands, op.result)]
    output = build.empty(shape_of(op.result), element)
    return build.generic(
        list(op.operands), [output], maps, lambda *x: build.create(name, element, x[:-1], attributes)
    )


def _softmax(op: ir.Operation) -> list[ir.Value]:
    return [softmax(op.operands[0], op.attributes["dimension"].value)]


def _from_elements(op: ir.Operation) -> list[ir.Value]:
    parts = [build.fill([1], value) for value in op.operands]
    return [tensors.reshape(tensors.concat(parts, 0), shape_of(op.result))]


def _from_region(op: ir.Operation) -> list[ir.Value]:
    def element(indices: list[ir.Value]) -> ir.Value:
        values = dict(zip(arguments_of(op), indices, strict=True))
        clone_ops(top_level_ops(op), values)
        return values.get(returned_values(op)[0], returned_values(op)[0])

    return _generate(op.result, element)


def _insert(op: ir.Operation) -> list[ir.Value]:
    value, destination, *indices = op.operands
    ones = [1] * len(indices)
    return [tensors.insert_slice(build.fill(ones, value), destination, indices, ones)]


def _dynamic_slice(op: ir.Operation) -> list[ir.Value]:
    """A gather, so that its offsets are checked like any other index."""
    source, *dynamic = op.operands
    sizes = integers(op, "static_sizes")
    offsets = [
        dynamic.pop(0) if x == build.DYNAMIC else build.scalar(x, "index")
        for x in integers(op, "static_offsets")
    ]
    strides = [
        dynamic.pop(0) if x == build.DYNAMIC else build.scalar(x, "index")
        for x in integers(op, "static_strides")
    ]

    def element(indices: list[ir.Value]) -> ir.Value:
        steps = (build.apply("arith.muli", *pair) for pair in zip(indices, strides, strict=True))
        return build.extract(
            source, [build.apply("arith.addi", *x) for x in zip(offsets, steps, strict=True)]
        )

    (full,) = _generate(build.empty(sizes, type_of(source)), element)
    return [tensors.reshape(full, shape_of(op.result))]


def _gather(op: ir.Operation) -> list[ir.Value]:
    source, coordinates = op.operands
    axes, batch = integers(op, "gather_dims"), shape_of(coordinates)[:-1]
    shape = [*batch, *(1 if axis in axes else size for axis, size in enumerate(shape_of(source)))]

    def element(indices: list[ir.Value]) -> ir.Value:
        point = indices[len(batch) :]
        for n, axis in enumerate(axes):
            coordinate = build.extract(coordinates, [*indices[: len(batch)], build.scalar(n, "index")])
            point[axis] = build.convert(coordinate, "index")
        return build.extract(source, point)

    (full,) = _generate(build.empty(shape, type_of(source)), element)
    return [tensors.reshape(full, shape_of(op.result))]


def _tiling(op: ir.Operation, packed: ir.Value) -> tuple[list[int], list[int]]:
    """For a pack or an unpack: the packed axes in plain order, and the plain shape with its padding."""
    tiled, shape = integers(op, "inner_dims_pos"), shape_of(packed)
    rank = len(shape) - len(tiled)
    outer = ("outer_dims_perm" in op.attributes and integers(op, "outer_dims_perm")) or list(range(rank))
    groups = [
        [outer.index(axis)] + ([rank + tiled.index(axis)] if axis in tiled else []) for axis in range(rank)
    ]
    return [axis for group in groups for axis in group], [
        math.prod(shape[axis] for axis in x) for x in groups
    ]


def _pack(op: ir.Operation) -> list[ir.Value]:
    (order, padded), source = _tiling(op, op.result), op.operands[0]
    if any(extra := [full - size for full, size in zip(padded, shape_of(source), strict=True)]):
        source = tensors.pad(source, [0] * len(extra), extra, op.operands[2])
    split = tensors.reshape(source, [shape_of(op.result)[axis] for axis in order])
    return [tensors.transpose(split, [order.index(axis) for axis in range(len(order))])]


def _unpack(op: ir.Operation) -> list[ir.Value]:
    order, padded = _tiling(op, op.operands[0])
    plain = tensors.reshape(tensors.transpose(op.operands[0], order), padded)
    return [tensors.extract_slice(plain, [0] * len(padded), shape_of(op.result))]


def _assert(op: ir.Operation) -> list[ir.Value]:
    hold_assertions([op])
    return []


def _reshape(op: ir.Operation) -> list[ir.Value]:
    return [tensors.reshape(op.operands[0], shape_of(op.result))]


_EXPANSIONS: dict[str, Callable[[ir.Operation], list[ir.Value]]] = {
    "cf.assert": _assert,
    "linalg.pack": _pack,
    "linalg.softmax": _softmax,
    "linalg.unpack": _unpack,
    "tensor.bitcast": _elementwise,
    "tensor.cast": _reshape,
    "tensor.extract_slice": _dynamic_slice,
    "tensor.from_elements": _from_elements,
    "tensor.gather": _gather,
    "tensor.generate": _from_region,
    "tensor.insert": _insert,
    "tensor.reshape": _reshape,
    "tensor.splat": lambda op: [build.fill(shape_of(op.result), op.operands[0])],
}
