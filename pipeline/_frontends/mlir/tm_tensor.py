"""The scans, sorts, scatters and attention of torch-mlir's own tensor dialect, as upstream ops."""

import math
from collections.abc import Callable
from functools import partial

from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._tensor_ops.attention import attention
from pipeline._tensor_ops.movement import reshape, selected
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scan import scan
from pipeline._tensor_ops.scatter import scatter
from pipeline._tensor_ops.sort import argsort_by, permuted
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.editing import before, clone_ops, replace_op
from pipeline_ir.traversal import arguments_of, returned_values, top_level_ops


def legalize_tm_tensor(module: ir.Module) -> None:
    lowerings: dict[str, Callable[..., list[Tensor] | None]] = {
        "tm_tensor.scan": _scan,
        "tm_tensor.sort": _sort,
        "tm_tensor.scatter": _scatter,
        "tm_tensor.attention": _attention,
    }
    for op in module_ops(module):
        if op.name in lowerings and all(operand.type.has_static_shape for operand in op.operands):
            with before(op):
                if (results := lowerings[op.name](op, *map(Tensor.of, op.operands))) is not None:
                    replace_op(op, *(result.value for result in results))


def _call_region(op: ir.Operation, *arguments: Scalar) -> Scalar:
    """Copies the op's scalar body to the insertion point."""
    values = dict(zip(arguments_of(op), (argument.value for argument in arguments), strict=True))
    clone_ops(top_level_ops(op), values)
    result = returned_values(op)[0]
    return Scalar(values.get(result, result))


def _scan(op: ir.Operation, x: Tensor, _: Tensor, total: Tensor) -> list[Tensor] | None:
    if not op.attributes["inclusive"].value:
        return None
    axis = op.attributes["dimension"].value
    scanned = scan(x, axis, partial(_call_region, op))
    return [scanned, reshape(selected(scanned, axis, -1), total.shape) if x.size else total]


def _sort(op: ir.Operation, *keys: Tensor) -> list[Tensor]:
    axis = op.attributes["dimension"].value
    order = argsort_by(keys, axis, partial(_call_region, op), keys[0].shape[axis])
    return [permuted(key, order, axis) for key in keys]


def _attention(
    op: ir.Operation, query: Tensor, key: Tensor, value: Tensor, *masks_and_output: Tensor
) -> list[Tensor]:
    scale = op.attributes["scale"].value if "scale" in op.attributes else None
    return [attention(query, key, value, masks_and_output[:-1], scale=scale, zeroes_empty_rows=True)]


def _scatter(op: ir.Operation, updates: Tensor, indices: Tensor, x: Tensor) -> list[Tensor] | None:
    axes, (count, *window) = list(op.attributes["dimension_map"]), updates.shape
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    if axes != sorted(axes) or math.prod(window) != math.prod(rest):
        return None
    overwrites = returned_values(op)[0] == arguments_of(op)[0]
    updates = reshape(updates, [count, *rest])
    return [scatter(x, indices, updates, axes, "none" if overwrites else partial(_call_region, op))]
