"""Moves an update of a view onto the whole tensor, so that `cache[layer][:, at] = new` copies nothing.

insert_slice(update(extract_slice(base, box)), base, box)  →  update(base)
"""

import math
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline_ir.attributes import MAY_SKIP
from pipeline_ir.build import DYNAMIC
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import before, replace_op
from pipeline_ir.tensors import RESHAPES, concat, extract_slice, insert_slice, reshape, scatter
from pipeline_ir.traversal import producer


@dataclass(frozen=True)
class _Box:
    offsets: list[int]
    sizes: list[int]
    strides: list[int]

    @classmethod
    def of(cls, op: ir.Operation) -> "_Box":
        return cls(*(list(op.attributes[f"static_{name}"]) for name in ("offsets", "sizes", "strides")))

    @property
    def is_plain(self) -> bool:
        return DYNAMIC not in self.offsets + self.sizes and all(stride == 1 for stride in self.strides)


def update_in_place(module: ir.Module) -> None:
    for op in [op for op in module_ops(module) if op.name == "tensor.insert_slice"]:
        base, box = op.operands[1], _Box.of(op)
        update = producer(_without_reshapes(op.operands[0]), "tensor.scatter", "tensor.insert_slice")
        if update is None or not box.is_plain or not base.type.has_static_shape:
            continue
        view = producer(_without_reshapes(update.operands[1]), "tensor.extract_slice")
        if view is None or view.operands[0] != base or _Box.of(view) != box:
            continue
        shape = update.result.type.shape
        own, outer = ([dim for dim, size in enumerate(sizes) if size != 1] for sizes in (shape, box.sizes))
        if [shape[dim] for dim in own] != [box.sizes[dim] for dim in outer]:
            continue
        move = _move_scatter if update.name == "tensor.scatter" else _move_insert
        with before(update):
            if (moved := move(update, base, box, dict(zip(own, outer, strict=True)))) is not None:
                replace_op(op, moved)
                replace_op(update, reshape(extract_slice(moved, box.offsets, box.sizes), shape))


def _without_reshapes(value: ir.Value) -> ir.Value:
    while reshaped := producer(value, *RESHAPES):
        value = reshaped.operands[0]
    return value


def _move_insert(update: ir.Operation, base: ir.Value, box: _Box, dims: dict[int, int]) -> ir.Value | None:
    inner = _Box.of(update)
    if not inner.is_plain or 0 in inner.sizes:
        return None
    offsets, sizes = list(box.offsets), list(box.sizes)
    for own, outer in dims.items():
        offsets[outer] += inner.offsets[own]
        sizes[outer] = inner.sizes[own]
    return insert_slice(reshape(update.operands[0], sizes), base, offsets, sizes)


def _move_scatter(update: ir.Operation, base: ir.Value, box: _Box, dims: dict[int, int]) -> ir.Value | None:
    """Each dimension in which the view picks one position is scattered to as well, at that position."""
    source, _, indices = update.operands
    scattered = list(update.attributes["scatter_dims"])
    partial = [dim for dim, size in enumerate(base.type.shape) if size != box.sizes[dim]]
    if any(dim not in dims for dim in scattered) or any(box.sizes[dim] != 1 for dim in partial):
        return None
    count, dtype = math.prod(indices.type.shape[:-1]), dtype_of(indices.type.element_type)
    if isinstance(indices.type.element_type, ir.IndexType):
        return None
    indices = reshape(indices, [count, len(scattered)])
    columns = {dims[dim]: extract_slice(indices, [0, at], [count, 1]) for at, dim in enumerate(scattered)}
    columns |= {dim: make_constant(np.full((count, 1), box.offsets[dim], dtype)) for dim in partial}
    order = sorted(columns)
    rest = [size for dim, size in enumerate(box.sizes) if dim not in columns]
    moved = scatter(base, concat([columns[dim] for dim in order], 1), reshape(source, [count, *rest]), order)
    if MAY_SKIP.is_on(update):
        MAY_SKIP.set(moved.owner, True)
    return moved
