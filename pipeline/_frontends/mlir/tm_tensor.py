"""The scans, sorts, scatters and attention of torch-mlir's own tensor dialect, as upstream ops."""

import math
from functools import partial

from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._tensor_ops.attention import attention
from pipeline._tensor_ops.lines import permute, scan, sorted_order, with_length
from pipeline._tensor_ops.scatter import accumulate, overwrite
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.editing import before, clone_ops, replace_op
from pipeline_ir.tensors import extract_slice, reshape
from pipeline_ir.traversal import arguments_of, body_of, returned_values, top_level_ops
from pipeline_ir.values import shape_of


def legalize_tm_tensor(module: ir.Module) -> None:
    lowerings = {
        "tm_tensor.scan": _scan,
        "tm_tensor.sort": _sort,
        "tm_tensor.scatter": _scatter,
        "tm_tensor.attention": _attention,
    }
    for op in module_ops(module):
        if op.name in lowerings and all(operand.type.has_static_shape for operand in op.operands):
            with before(op):
                if (results := lowerings[op.name](op)) is not None:
                    replace_op(op, *results)


def _call_region(op: ir.Operation, *arguments: ir.Value) -> ir.Value:
    """Copies the op's scalar body to the insertion point."""
    values = dict(zip(arguments_of(op), arguments, strict=True))
    clone_ops(top_level_ops(op), values)
    result = returned_values(op)[0]
    return values.get(result, result)


def _scan(op: ir.Operation) -> list[ir.Value] | None:
    if not op.attributes["inclusive"].value:
        return None
    axis = op.attributes["dimension"].value
    scanned = scan(op.operands[0], axis, partial(_call_region, op))
    offsets = [size - 1 if each == axis else 0 for each, size in enumerate(shape_of(scanned))]
    last = extract_slice(scanned, offsets, with_length(scanned, axis, 1))
    return [scanned, reshape(last, shape_of(op.results[1]))]


def _sort(op: ir.Operation) -> list[ir.Value]:
    axis = op.attributes["dimension"].value
    order = sorted_order(list(op.operands), axis, partial(_call_region, op))
    return [permute(each, order, axis) for each in op.operands]


def _attention(op: ir.Operation) -> list[ir.Value] | None:
    query, key, value, *masks, _ = map(Tensor.of, op.operands)
    scale = op.attributes["scale"].value if "scale" in op.attributes else None
    return [attention(query, key, value, masks, scale=scale, zeroes_empty_rows=True).value]


def _scatter(op: ir.Operation) -> list[ir.Value] | None:
    updates, indices, destination = op.operands
    dimensions = list(op.attributes["dimension_map"])
    count, *window = shape_of(updates)
    rest = [size for each, size in enumerate(shape_of(destination)) if each not in dimensions]
    if dimensions != sorted(dimensions) or math.prod(window) != math.prod(rest):
        return None
    updates, block = reshape(updates, [count, *rest]), body_of(op)
    if block.operations[-1].operands[0] == block.arguments[0]:
        return [overwrite(destination, indices, updates, dimensions)]
    return [accumulate(destination, indices, updates, dimensions, partial(_call_region, op))]
