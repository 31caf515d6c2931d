"""Pools over images of [batch, height, width, channels]. Padding is never counted."""

from collections.abc import Callable

from pipeline._frontends.litert.activations import fused
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import floats
from pipeline._frontends.litert.ops.operands import of_rank
from pipeline._frontends.litert.windows import windows_of
from pipeline._tensor_ops.arithmetic import cast, multiply
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import move_axis
from pipeline._tensor_ops.pools import average_pool, window_reduce
from pipeline._tensor_ops.reductions import mean
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline._tensor_ops.windows import Window

# On [batch, channels, height, width].
Pool = Callable[[Tensor, list[Window]], Tensor]


def pooled(node: Node, x: Tensor, pool: Pool) -> Tensor:
    """The back end folds both transposes into the indices of the pool's loops."""
    kernel, strides = (
        [*map(node.option, names)] for names in (("filterHeight", "filterWidth"), ("strideH", "strideW"))
    )
    windows = windows_of(node.option("padding"), of_rank(node, 0, 4).shape[1:3], kernel, strides)
    if 0 in (shape := (x.shape[0], *(window.count for window in windows), x.shape[3])):
        return full(shape, 0, node.dtype)
    return move_axis(pool(move_axis(x, 3, 1), windows), 1, 3)


def _average(x: Tensor, windows: list[Window]) -> Tensor:
    if all(window.count == 1 and window.kernel == window.size and not window.before for window in windows):
        return mean(x, [2, 3])
    return average_pool(x, windows, counts_padding=False)


def _root_mean_square(x: Tensor, windows: list[Window]) -> Tensor:
    return elementwise(lambda square: square.apply("math.sqrt"), _average(multiply(x, x), windows))


def _lowering(pool: Pool) -> Lowering:
    def lower(node: Node) -> Tensor:
        result, activation = pooled(node, floats(node[0]), pool), node.option("fusedActivationFunction")
        return cast(
            elementwise(lambda x: fused(activation, x), result) if activation else result, node[0].dtype
        )

    return lower


LOWERINGS: dict[str, Lowering] = {
    "AVERAGE_POOL_2D": _lowering(_average),
    "L2_POOL_2D": _lowering(_root_mean_square),
    "MAX_POOL_2D": _lowering(lambda x, windows: window_reduce("max", x, windows)),
}
