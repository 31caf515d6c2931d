"""Updates by index. torch-mlir gives each element a coordinate of its own; here whole slices move."""

import math
from collections.abc import Sequence
from types import MappingProxyType

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith

from pipeline._frontends.common.torch_values import is_vtensor, shape_and_dtype, to_builtin
from pipeline._frontends.mlir.torch_ops.operands import Lowering, option
from pipeline._tensor_ops.scatter import accumulate, overwrite
from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.build import astype, broadcast_indexing, elementwise, scalar
from pipeline_ir.dtypes import DType, is_float, type_name
from pipeline_ir.predicates import compare
from pipeline_ir.tensors import concat, reshape
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of


def _add(dtype: DType, left: ir.Value, right: ir.Value) -> ir.Value:
    if dtype == np.bool_:
        return arith.ori(left, right)
    return arith.addf(left, right) if is_float(type_name(dtype)) else arith.addi(left, right)


def _index_put(op: ir.Operation) -> list[ir.Value] | None:
    if (listed := producer(op.operands[1], "torch.prim.ListConstruct")) is None:
        return None
    destination, values = to_builtin(op.operands[0]), to_builtin(op.operands[2])
    (shape, dtype), adds = shape_and_dtype(op.result), option(op.operands[3])
    given = {dim: each for dim, each in enumerate(listed.operands) if is_vtensor(each.type)}
    if any(shape_and_dtype(each)[1] in (np.bool_, np.uint8) for each in given.values()):
        return [_put_under_mask(destination, given, values, dtype, adds)]
    dimensions = list(given)
    batch = np.broadcast_shapes(*(shape_and_dtype(each)[0] for each in given.values()))
    if not math.prod(batch):
        return [destination]
    columns = [_coordinates(to_builtin(each), batch, shape[dim]) for dim, each in given.items()]
    indices = concat(columns, 1) if len(columns) > 1 else columns[0]
    updates = _updates(values, shape, batch, dimensions)
    if adds:
        return [accumulate(destination, indices, updates, dimensions, lambda new, old: _add(dtype, old, new))]
    return [overwrite(destination, indices, updates, dimensions)]


def _coordinates(indices: ir.Value, batch: Sequence[int], size: int) -> ir.Value:
    """A column of indices, with the negative ones counted from the end."""

    def body(given: ir.Value, _: ir.Value) -> ir.Value:
        value = astype(given, np.int64)
        negative = compare("slt", value, scalar(0, np.int64))
        return arith.select(negative, arith.addi(value, scalar(size, np.int64)), value)

    maps = [broadcast_indexing(shape_of(indices), batch), range(len(batch))]
    return reshape(
        build.generic([indices], [build.empty(batch, "i64")], maps, body)[0], [math.prod(batch), 1]
    )


def _updates(values: ir.Value, shape: Sequence[int], batch: Sequence[int], dimensions: list[int]) -> ir.Value:
    """The values, broadcast and with the indices' dimensions first.

    As in numpy, those dimensions come in the place of the indexed ones if these are adjacent.
    """
    rest = [size for dim, size in enumerate(shape) if dim not in dimensions]
    place = dimensions[0] if dimensions[-1] - dimensions[0] == len(dimensions) - 1 else 0
    sizes = [*batch, *rest]
    loops = [
        *range(len(batch), len(batch) + place),
        *range(len(batch)),
        *range(len(batch) + place, len(sizes)),
    ]
    values = reshape(values, shape_of(values)[-len(sizes) :] if sizes else [])
    maps = [broadcast_indexing(shape_of(values), [sizes[each] for each in loops], loops), range(len(sizes))]
    (moved,) = build.generic([values], [build.empty(sizes, values.type.element_type)], maps, lambda x, _: x)
    return reshape(moved, [math.prod(batch), *rest])


def _put_under_mask(
    destination: ir.Value, given: dict[int, ir.Value], values: ir.Value, dtype: DType, adds: bool
) -> ir.Value:
    (dimension, mask), *others = given.items()
    mask_shape, mask_dtype = shape_and_dtype(mask)
    trailing = len(shape_of(destination)) - dimension - len(mask_shape)
    own = shape_of(values)[max(len(shape_of(values)) - trailing, 0) :]
    if others or mask_dtype != np.bool_ or math.prod(own) != math.prod(shape_of(values)):
        raise CompileError("under a boolean mask, every selected place must get the same value")
    inputs = [reshape(to_builtin(mask), [*mask_shape, *[1] * trailing]), reshape(values, own), destination]
    return elementwise(
        inputs, dtype, lambda hit, new, old: arith.select(hit, _add(dtype, old, new) if adds else new, old)
    )


_PUTS = ("index_put", "index_put.hacked_twin", "_index_put_impl", "_unsafe_index_put.hacked_twin")
LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType({f"aten.{name}": _index_put for name in _PUTS})
