"""Reductions over axes and over windows. JAX writes `argmax` as the first, and `cumsum` as the second."""

from collections.abc import Sequence

import numpy as np
from torch_mlir import ir

from pipeline._frontends.mlir.stablehlo.node import Lowering, Node, name_of
from pipeline._frontends.mlir.stablehlo.regions import Region
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.complex_numbers import parts_of
from pipeline._tensor_ops.computed_pads import padded_with
from pipeline._tensor_ops.loops import Access, fold
from pipeline._tensor_ops.movement import broadcast, flip, reshape
from pipeline._tensor_ops.reductions import identity_of, position_of, reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scan import scan
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline._tensor_ops.unpooling import select_and_scatter
from pipeline._tensor_ops.windows import Window, sliding
from pipeline_ir.sizes import Dim, least, maximum
from pipeline_ir.traversal import producer

_WINS = "or({0}(0,2),NE(0,0))"
_ARGMAX = f"select({_WINS},0,2) select(or({_WINS},and(EQ(0,2),LT(1,3))),1,3)"
_EXTREMES = {_ARGMAX.format("GT"): "max", _ARGMAX.format("LT"): "min"}


def _operands(node: Node) -> tuple[list[Tensor], list[Tensor]]:
    """What is reduced, and what each total starts from, in the results' types."""
    parts, count = parts_of(node.operands), len(node.dtypes)
    tensors = list(map(cast, parts, node.dtypes * 2))
    return tensors[:count], tensors[count:]


def _folded(
    node: Node, inputs: Sequence[Access], loops: Sequence[Dim], reduced: Sequence[int]
) -> list[Tensor]:
    _, initials = _operands(node)
    shape = tuple(size for loop, size in enumerate(loops) if loop not in reduced)

    def body(*scalars: Scalar) -> list[Scalar]:
        return Region(node)(*scalars[len(inputs) :], *scalars[: len(initials)])

    return fold(body, inputs, loops, reduced, [broadcast(initial, shape) for initial in initials])


def _starts_from_identity(initial: Tensor, combiner: str) -> bool:
    return initial.array is not None and initial.array.item() == identity_of(combiner, initial.dtype)


def _reduce(node: Node) -> list[Tensor]:
    (inputs, initials), axes = _operands(node), sorted(node.integers("dimensions"))
    x, extreme = inputs[0], _EXTREMES.get(" ".join(Region(node).formulas()))
    if extreme and len(inputs) == 2 and _starts_from_identity(initials[0], extreme) and _counts(node, axes):
        found = reduction(extreme, x, axes), cast(position_of(extreme, x, axes[0]), node.dtypes[1])
        return [
            reshape(result, [n for axis, n in enumerate(x.shape) if axis not in axes]) for result in found
        ]
    return _folded(node, [(tensor, range(x.rank)) for tensor in inputs], x.shape, axes)


def _counts(node: Node, axes: Sequence[int]) -> bool:
    """Whether the second operand has the positions along the one axis, and starts from the first of them."""
    iota = producer(node.op.operands[1])
    is_iota = iota is not None and name_of(iota) in ("iota", "dynamic_iota")
    if iota is None or not is_iota or [iota.attributes["iota_dimension"].value] != axes:
        return False
    is_wide = node[1].dtype in (np.int32, np.int64, np.uint32)
    return is_wide and _starts_from_identity(node[3], "add") and least(node[0].shape[axes[0]]) > 0


def _reduce_window(node: Node) -> list[Tensor]:
    inputs, initials = _operands(node)
    shape, ones = inputs[0].shape, [1] * inputs[0].rank
    if node.name == "reduce_window":
        names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
        given = [
            *(node.integers(name, ones) for name in names),
            node.integers("padding", [0, 0] * len(shape)),
        ]
    else:
        given = list(map(node.sizes, range(2 * len(node.op.results), 2 * len(node.op.results) + 5)))
    kernel, strides, spacings, dilations, padding = given
    sizes = [maximum((size - 1) * spacing + 1, 0) for size, spacing in zip(shape, spacings, strict=True)]
    low, high = padding[::2], padding[1::2]
    windows = list(map(sliding, sizes, kernel, strides, dilations, low, high))
    if spacings == strides == dilations == ones and (running := _running_total(node, windows)) is not None:
        return [running]
    wide = [axis for axis, size in enumerate(kernel) if size != 1]
    taps = {axis: loop for loop, axis in enumerate(wide, len(shape))}
    reads: list[int | ir.AffineExpr] = [
        window.position(axis, taps[axis]) if axis in taps else ir.AffineDimExpr.get(axis) * window.stride
        for axis, window in enumerate(windows)
    ]
    accesses: list[Access] = [
        (padded_with(x, low, high, initial, spacings), reads)
        for x, initial in zip(inputs, initials, strict=True)
    ]
    # As in linalg's named pools, an operand that is never read gives the window's loops their bounds.
    bounds = full([kernel[axis] for axis in wide], 0, node.dtype)
    loops = [*(window.count for window in windows), *bounds.shape]
    return _folded(node, [*accesses, (bounds, list(taps.values()))], loops, list(taps.values()))


def _running_total(node: Node, windows: Sequence[Window]) -> Tensor | None:
    """If each window reaches from its place to one end of an axis."""
    ((x, *_), (initial, *_)), combiner = _operands(node), Region(node).combiner()
    wide = [(axis, w) for axis, w in enumerate(windows) if (w.kernel, w.before, w.after) != (1, 0, 0)]
    if not combiner or not _starts_from_identity(initial, combiner) or len(wide) != 1:
        return None
    [(axis, window)] = wide
    if (window.kernel, window.before, window.after) == (window.size, window.size - 1, 0):
        return scan(x, axis, combiner)
    if (window.kernel, window.before, window.after) == (window.size, 0, window.size - 1):
        return flip(scan(flip(x, [axis]), axis, combiner), [axis])
    return None


def _select_and_scatter(node: Node) -> Tensor:
    x, ones = node[0], [1] * node[0].rank
    kernel, strides = (node.integers(name, ones) for name in ("window_dimensions", "window_strides"))
    padding = node.integers("padding", [0, 0] * x.rank)
    windows = list(map(sliding, x.shape, kernel, strides, ones, padding[::2], padding[1::2]))
    keeps, combine = Region(node, 0), Region(node, 1)
    source, initial = (cast(operand, node.dtype) for operand in node.tensors(1))
    return select_and_scatter(
        x, source, initial, windows, lambda a, b: keeps(a, b)[0], lambda a, b: combine(a, b)[0]
    )


LOWERINGS: dict[str, Lowering] = {
    "@stablehlo.dynamic_reduce_window": _reduce_window,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "select_and_scatter": _select_and_scatter,
}
