"""The StableHLO ops that converters leave in a file, where no other builtin fits."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from ai_edge_litert.schema_py_generated import ReduceWindowFunction, RngAlgorithm

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import COMBINERS
from pipeline._frontends.litert.ops.operands import alike, integers, listed, of_rank, scalar
from pipeline._frontends.litert.ops.pads import spread
from pipeline._tensor_ops.arithmetic import binary, cast, widened
from pipeline._tensor_ops.bit_generators import philox_bits, threefry_bits
from pipeline._tensor_ops.dimension_numbers import DimensionNumbers, gather_windows, scatter_windows
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.pools import window_reduce
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, check_size
from pipeline._tensor_ops.windows import sliding
from pipeline_errors import CompileError, ModelError

_WINDOW_FUNCTIONS = {
    **{ReduceWindowFunction.ADD: "add", ReduceWindowFunction.MUL: "mul"},
    **{ReduceWindowFunction.MAXIMUM: "max", ReduceWindowFunction.MINIMUM: "min"},
    **{ReduceWindowFunction.ALL: "and", ReduceWindowFunction.ANY: "or"},
}


def _combiner(node: Node, option: str) -> str:
    """Like LiteRT, it reads only which op the body has."""
    ops = node.subgraphs.ops_in(node.option(option))
    if len(ops) != 1 or (name := COMBINERS.get(ops[0])) not in _WINDOW_FUNCTIONS.values():
        raise CompileError("its body must be one sum, product, maximum, minimum, conjunction or disjunction")
    return "or" if name == "add" and node.dtype == np.bool_ else str(name)


def _pad(node: Node) -> Tensor:
    before, after = listed(node, "edgePaddingLow"), listed(node, "edgePaddingHigh")
    steps = [gap + 1 for gap in listed(node, "interiorPadding")]
    x, filler = alike(node[0], scalar(node, 1))
    return spread(x, filler, before, after, steps)


def _reduce_window(node: Node) -> Tensor:
    (x, initial), padding = alike(node[0], scalar(node, 1)), listed(node, "padding") or [0, 0] * node[0].rank
    steps, *geometry = (
        listed(node, name) or [1] * x.rank
        for name in ("baseDilations", "windowDimensions", "windowStrides", "windowDilations")
    )
    whole = spread(x, initial, padding[::2], padding[1::2], steps)
    return _over_windows(_combiner(node, "bodySubgraphIndex"), whole, initial, geometry)


def _plain_reduce_window(node: Node) -> Tensor:
    if (combine := _WINDOW_FUNCTIONS.get(node.option("reduceFunction"))) is None:
        raise ModelError("it has no function to reduce with")
    return _over_windows(combine, node[0], scalar(node, 1), [node.known(n).tolist() for n in (2, 3, 4)])


def _over_windows(combine: str, x: Tensor, initial: Tensor, geometry: Sequence[Sequence[int]]) -> Tensor:
    """`geometry` has the windows' sizes, strides and dilations."""
    if any(len(numbers) != x.rank or min(numbers) < 1 for numbers in geometry):
        raise ModelError(f"it needs a positive size, stride and dilation for each of {x.rank} axes")
    windows = list(map(partial(sliding, before=0, after=0), x.shape, *geometry))
    return cast(binary(combine)(window_reduce(combine, widened(x), windows), widened(initial)), x.dtype)


def _gather(node: Node) -> Tensor:
    lists = (listed(node, name) for name in ("offsetDims", "collapsedSliceDims", "startIndexMap"))
    return gather_windows(
        node[0], integers(node, 1), _numbers(node, *lists), tuple(listed(node, "sliceSizes"))
    )


def _scatter(node: Node) -> Tensor:
    (x, updates), body = alike(node[0], node[2]), "updateComputationSubgraphIndex"
    name = _combiner(node, body) if node.subgraphs.ops_in(node.option(body)) else ""

    def combine(new: Sequence[Scalar], old: Sequence[Scalar]) -> list[Scalar]:
        return [old[0].binary(name, new[0])]

    lists = (
        listed(node, name) for name in ("updateWindowDims", "insertedWindowDims", "scatterDimsToOperandDims")
    )
    numbers, is_unique = _numbers(node, *lists), node.option("uniqueIndices")
    return scatter_windows(
        [x], integers(node, 1), [updates], numbers, combine if name else None, is_unique=is_unique
    )[0]


def _numbers(node: Node, *lists: list[int]) -> DimensionNumbers:
    (window, collapsed, indexed), rank, vector = lists, node[0].rank, node.option("indexVectorDim")
    are_axes = all(len({*axes} & {*range(rank)}) == len(axes) for axes in (collapsed, indexed))
    if not are_axes or len(window) + len(collapsed) != rank or not 0 <= vector <= node[1].rank:
        raise ModelError(f"its dimension numbers do not fit operands of rank {rank} and {node[1].rank}")
    return DimensionNumbers(window, collapsed, indexed, vector)


def _rng_bit_generator(node: Node) -> tuple[Tensor, Tensor]:
    """Unlike XLA, LiteRT fills the result in row-major order, whatever its shape."""
    state, result = of_rank(node, 0, 1), node.outputs[-1]
    is_threefry = node.option("algorithm") == RngAlgorithm.THREEFRY
    if state.dtype != np.uint64 or state.size not in (2, 3 - is_threefry) or result.dtype.itemsize < 4:
        raise ModelError(f"a state of {state.size} {state.dtype.name} cannot give {result.dtype.name}")
    if None in result.shape:
        raise ModelError("the shape of its result must be static")
    check_size(shape := [size or 0 for size in result.shape])
    state, bits = (threefry_bits if is_threefry else philox_bits)(state, (math.prod(shape),), result.dtype)
    return state, reshape(bits, shape)


LOWERINGS: dict[str, Lowering] = {
    "REDUCE_WINDOW": _plain_reduce_window,
    "STABLEHLO_RNG_BIT_GENERATOR": _rng_bit_generator,
}
MOVES: dict[str, Lowering] = {
    "STABLEHLO_GATHER": _gather,
    "STABLEHLO_PAD": _pad,
    "STABLEHLO_REDUCE_WINDOW": _reduce_window,
    "STABLEHLO_SCATTER": _scatter,
}
