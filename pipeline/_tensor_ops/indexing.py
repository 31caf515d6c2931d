"""Reading by position, and finding positions."""

from collections.abc import Sequence

import numpy as np

from pipeline._tensor_ops.arithmetic import reduction
from pipeline._tensor_ops.lines import Combine
from pipeline._tensor_ops.loops import Body, elementwise, generic
from pipeline._tensor_ops.movement import along, from_front
from pipeline._tensor_ops.scalar import Scalar, is_unsigned
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError
from pipeline_ir.sizes import is_ranged


def positions(size: int, axis: int, rank: int, dtype: np.typing.DTypeLike = np.int64) -> Tensor:
    """0, 1, 2, ... along one axis, shaped to broadcast."""
    if is_ranged([size]):
        return along(counting(0, size, 1, dtype), axis, rank)
    return along(constant(np.arange(size), dtype), axis, rank)


def counting(start: int, count: int, step: int, dtype: np.typing.DTypeLike) -> Tensor:
    """Computed on the device, in 32 bits."""
    return tabulate([count], dtype, lambda at: (at * step + start).to(np.int64).to(dtype))


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    def body(index: Scalar) -> Scalar:
        chosen = from_front(index, x.shape[axis]).to_index()
        return x.at(*(chosen if loop == axis else Scalar.loop_index(loop) for loop in range(x.rank)))

    return elementwise(body, indices, dtype=x.dtype)


def combiner(name: str, x: Tensor) -> Combine:
    if name not in ("add", "mul", "max", "min"):
        raise CompileError(f"the reduction '{name}' is not supported")
    return lambda left, right: Scalar(left, is_unsigned(x.dtype)).binary(name, Scalar(right)).value


def position_of(extreme: str, x: Tensor, axis: int, last: bool = False) -> Tensor:
    def candidate(position: Scalar, element: Scalar, best: Scalar) -> Scalar:
        found = element.compare("eq", best) | element.compare("ne", element)
        return position.where(found, 0 if last else x.shape[axis] - 1)

    steps = positions(x.shape[axis], axis, x.rank, np.int32)
    candidates = elementwise(candidate, steps, x, reduction(extreme, x, [axis]))
    return reduction("max" if last else "min", candidates, [axis])


def tabulate(shape: Sequence[int], dtype: np.typing.DTypeLike, element: Body) -> Tensor:
    """The tensor that holds `element(i, j, ...)` at each position."""
    return generic(lambda: element(*map(Scalar.loop_index, range(len(shape)))), [], shape, dtype)
