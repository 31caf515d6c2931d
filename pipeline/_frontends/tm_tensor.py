"""The scans, sorts, scatters and attention of torch-mlir's own tensor dialect, as upstream ops."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith

from pipeline._frontends.attention import attention
from pipeline._frontends.functions import module_ops
from pipeline._frontends.scatter import accumulate, overwrite
from pipeline_ir.build import astype, extract, for_loop, generate, index, scalar, to_index
from pipeline_ir.editing import before, clone_ops, replace_op
from pipeline_ir.predicates import compare
from pipeline_ir.tensors import extract_slice, reshape
from pipeline_ir.traversal import arguments_of, body_of, returned_values, top_level_ops
from pipeline_ir.values import shape_of

# Each step of a scan combines this many elements, so n of them take log(n) steps and no loop is long.
_SCAN_RADIX = 128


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


def _along(tensor: ir.Value, at: Sequence[ir.Value], axis: int, position: ir.Value) -> ir.Value:
    return extract(tensor, [*at[:axis], position, *at[axis + 1 :]])


def _scan(op: ir.Operation) -> list[ir.Value] | None:
    if not op.attributes["inclusive"].value:
        return None
    axis, scanned = op.attributes["dimension"].value, op.operands[0]
    shape = shape_of(scanned)

    def step(source: ir.Value, stride: int, at: list[ir.Value]) -> ir.Value:
        """Combines the element at `at` with those whole strides before it, from the earliest on."""
        earlier = arith.minui(arith.divui(at[axis], index(stride)), index(_SCAN_RADIX - 1))
        first = arith.subi(at[axis], arith.muli(earlier, index(stride)))

        def combine(count: ir.Value, total: ir.Value) -> list[ir.Value]:
            position = arith.addi(first, arith.muli(arith.addi(count, index(1)), index(stride)))
            return [_call_region(op, total, _along(source, at, axis, position))]

        return for_loop(index(0), earlier, [_along(source, at, axis, first)], combine)[0]

    stride = 1
    while stride < shape[axis]:
        scanned = generate(shape, scanned.type.element_type, partial(step, scanned, stride))
        stride *= _SCAN_RADIX
    offsets = [size - 1 if each == axis else 0 for each, size in enumerate(shape)]
    sizes = [1 if each == axis else size for each, size in enumerate(shape)]
    return [scanned, reshape(extract_slice(scanned, offsets, sizes), shape_of(op.results[1]))]


def _sort(op: ir.Operation) -> list[ir.Value]:
    """A stable merge sort of positions, in which each element of a merge is found by a binary search."""
    axis, shape = op.attributes["dimension"].value, shape_of(op.operands[0])
    length = shape[axis]

    def merge(order: ir.Value, width: int, at: list[ir.Value]) -> ir.Value:
        def source(position: ir.Value) -> ir.Value:
            return _along(order, at, axis, arith.minui(position, index(length - 1)))

        def in_order(left: ir.Value, right: ir.Value) -> ir.Value:
            pair = [to_index(source(left)), to_index(source(right))]
            return _call_region(
                op, *(_nan_as_largest(_along(x, at, axis, p)) for x in op.operands for p in pair)
            )

        rank = arith.remui(at[axis], index(2 * width))
        start = arith.subi(at[axis], rank)
        middle, end = (arith.minui(arith.addi(start, index(n * width)), index(length)) for n in (1, 2))

        def partner(left: ir.Value) -> ir.Value:
            """Where the right run stands once `rank` elements have gone, if the left one is at `left`."""
            return arith.subi(arith.addi(middle, at[axis]), left)

        def bisect(_: ir.Value, low: ir.Value, high: ir.Value) -> list[ir.Value]:
            probe = arith.divui(arith.addi(low, high), index(2))
            gone = arith.andi(
                compare("ult", low, high), in_order(probe, arith.subi(partner(probe), index(1)))
            )
            return [arith.select(gone, arith.addi(probe, index(1)), low), arith.select(gone, high, probe)]

        low = arith.subi(at[axis], arith.minui(rank, arith.subi(end, middle)))
        left, _ = for_loop(index(0), index(width.bit_length()), [low, arith.minui(at[axis], middle)], bisect)
        right = partner(left)
        left_first = arith.andi(compare("ult", left, middle), in_order(left, right))
        return source(arith.select(arith.ori(compare("uge", right, end), left_first), left, right))

    order = generate(shape, np.int32, lambda at: astype(at[axis], np.int32))
    for level in range((length - 1).bit_length()):
        order = generate(shape, np.int32, partial(merge, order, 1 << level))

    def in_sorted_order(tensor: ir.Value, at: list[ir.Value]) -> ir.Value:
        return _along(tensor, at, axis, to_index(extract(order, at)))

    return [generate(shape, each.type.element_type, partial(in_sorted_order, each)) for each in op.operands]


def _nan_as_largest(key: ir.Value) -> ir.Value:
    if not isinstance(key.type, ir.FloatType):
        return key
    return arith.select(arith.cmpf(arith.CmpFPredicate.UNO, key, key), scalar(math.inf, key.type), key)


def _attention(op: ir.Operation) -> list[ir.Value] | None:
    query, key, value, *mask, _ = op.operands
    scale = op.attributes["scale"].value if "scale" in op.attributes else None
    return [attention(query, key, value, mask[0] if mask else None, scale)]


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
