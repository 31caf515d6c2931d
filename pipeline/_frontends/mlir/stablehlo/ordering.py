"""Sorts, top-k and scatters."""

from collections.abc import Callable, Sequence
from functools import cache

from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.mlir.stablehlo.node import Lowering, Node, enum, is_complex, name_of
from pipeline._frontends.mlir.stablehlo.regions import Region
from pipeline._frontends.mlir.stablehlo.scalars import total_order
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.complex_numbers import Value, parts_of
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.dimension_numbers import DimensionNumbers, scatter_windows
from pipeline._tensor_ops.lines import Point, on_line
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import narrowed
from pipeline._tensor_ops.relayout import compact
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.sort import merge_sort, permuted
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir.build import attributes_of
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.opaque import element_types
from pipeline_ir.sizes import Dim
from pipeline_ir.traversal import producer, terminator


def _order(operands: Sequence[Value], axis: int, precedes: Callable[..., Scalar], count: Dim) -> Tensor:
    """It is always stable. `precedes` takes two elements of each operand, and is strict, as `<` is."""
    shape, groups = operands[0].shape, [[compact(part, [axis]) for part in parts_of([x])] for x in operands]
    require_at_most(count, shape[axis], f"an axis of size {shape[axis]} has no top {count}")

    def may_precede(at: Point, earlier: Scalar, later: Scalar) -> Scalar:
        swapped = (
            on_line(x, at, axis, place) for parts in groups for place in (later, earlier) for x in parts
        )
        return precedes(*swapped).binary("xor", 1)

    if 0 in shape or count == 0:
        return narrowed(full(shape, 0, "int32"), axis, 0, count)
    return merge_sort(shape, axis, may_precede, count)


def _sorted(node: Node, operands: Sequence[Value], axis: int, count: Dim) -> list[Tensor]:
    region, parts = Region(node), parts_of(operands)
    if len(parts) == len(operands) and (comparison := _comparison_of_keys(region)):
        order = _order_by_key(region, comparison, parts, axis, count)
    else:
        order = _order(operands, axis, lambda *scalars: region(*scalars)[0], count)
    return [permuted(part, order, axis) for part in parts]


def _comparison_of_keys(region: Region) -> ir.Operation | None:
    """The comparator's last op, if it is `key(a) < key(b)`. Keys are then computed only once."""

    @cache
    def mirrors(left: ir.Value, right: ir.Value) -> bool:
        first, second = producer(left), producer(right)
        if left.owner == region.block == right.owner:
            return bool(left.arg_number % 2 == 0 and right.arg_number == left.arg_number + 1)
        if first is None or second is None or region.block not in (first.block, second.block):
            return left == right and left.owner != region.block
        is_alike = (first.name, attributes_of(first), left.type) == (
            second.name,
            attributes_of(second),
            right.type,
        )
        return is_alike and all(map(mirrors, first.operands, second.operands))

    last = producer(terminator(region.block).operands[0])
    is_comparison = last is not None and last.block == region.block and name_of(last) == "compare"
    if last is None or not is_comparison or is_complex(last.operands[0].type.element_type):
        return None
    return last if mirrors(*last.operands) else None


def _order_by_key(
    region: Region, comparison: ir.Operation, parts: Sequence[Tensor], axis: int, count: Dim
) -> Tensor:
    dtype, relation = dtype_of(element_types(comparison)[0][0]), str(enum(comparison, "comparison_direction"))
    is_total = enum(comparison, "compare_type") == "TOTALORDER"

    def key(*elements: Scalar) -> Scalar:
        [found] = region(*(x for x in elements for _ in "ab"), wanted=[comparison.operands[0]])
        return total_order(found) if is_total else found

    keys = elementwise(key, *parts, dtype=dtype_of(f"i{bits_of(dtype)}") if is_total else dtype)
    return _order([keys], axis, lambda a, b: a.compare(relation.lower(), b), count)


def _sort(node: Node) -> list[Tensor]:
    axis = node.get("dimension", -1) % node.operands[0].rank
    return _sorted(node, node.operands, axis, node.operands[0].shape[axis])


def _approximate_top_k(node: Node) -> list[Tensor]:
    """Exactly. After the operands come their initial values, and then a `k` that is a size."""
    count, axis = len(node.op.results), node.get("reduction_dim")
    k = node.shape(result=0)[axis] if node.op.results[0].type.has_static_shape else node.get("top_k")
    return _sorted(node, node.operands[:count], axis, node.sizes(2 * count)[0] if k is None else k)


def _top_k(node: Node) -> list[Tensor]:
    x, k = node[0], node.sizes(1)[0] if len(node.operands) > 1 else node.get("k")
    keys = elementwise(total_order, x, dtype=dtype_of(f"i{bits_of(x.dtype)}")) if is_floating(x.dtype) else x
    order = _order([keys], x.rank - 1, lambda a, b: a.compare("gt", b), k)
    return [permuted(x, order, x.rank - 1), cast(order, node.dtypes[1])]


def _scatter(node: Node) -> list[Tensor]:
    given = _stablehlo.ScatterDimensionNumbers(node.op.attributes["scatter_dimension_numbers"])
    numbers = DimensionNumbers(
        given.update_window_dims,
        given.inserted_window_dims,
        given.scattered_dims_to_operand_dims,
        given.index_vector_dim,
        given.input_batching_dims,
        given.scatter_indices_batching_dims,
    )
    count, region = len(node.op.results), Region(node)
    inputs, updates = (
        list(map(cast, parts_of(group), node.dtypes))
        for group in (node.operands[:count], node.operands[-count:])
    )
    overwrites = region.formulas() == [str(argument) for argument in range(count, 2 * count)]
    combine = None if overwrites else lambda new, old: region(*old, *new)
    return scatter_windows(
        inputs, node[count], updates, numbers, combine, is_unique=node.get("unique_indices", False)
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("chlo.top_k", "@stablehlo.dynamic_top_k"), _top_k),
    **dict.fromkeys(("@ApproxTopK", "@stablehlo.dynamic_approx_top_k"), _approximate_top_k),
    "scatter": _scatter,
    "sort": _sort,
}
