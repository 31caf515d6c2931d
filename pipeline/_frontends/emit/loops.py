"""The forms of `linalg.generic`: maps, tables and reductions."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline._frontends.emit.scalar import Scalar, is_unsigned
from pipeline._frontends.emit.tensor import Shape, Tensor, broadcast_shapes, full
from pipeline_ir import build
from pipeline_ir.dtypes import element_type

Body = Callable[..., Scalar]
# A tensor and, for each of its axes, the loop that indexes it or an expression of the loops.
Access = tuple[Tensor, Sequence[int | ir.AffineExpr]]


def generic(
    body: Body,
    inputs: Sequence[Access],
    shape: Sequence[int],
    dtype: npt.DTypeLike,
    reduced: Sequence[int] = (),
    initial: Tensor | None = None,
) -> Tensor:
    """Loops over `shape`. With `initial`, the body also takes the running value, last."""
    parallel = [loop for loop in range(len(shape)) if loop not in reduced]
    result_shape = tuple(shape[loop] for loop in parallel)
    if 0 in shape:
        return initial or full(result_shape, 0, dtype)
    # One known element becomes a constant in the body, unless a reduction needs its shape for a bound.
    literal = [tensor.array is not None and tensor.size == 1 and not reduced for tensor, _ in inputs]
    operands = [access for access, inlined in zip(inputs, literal, strict=True) if not inlined]

    def scalar_body(*arguments: ir.Value) -> ir.Value:
        rest = iter(arguments)
        scalars = [
            Scalar(_first_element(tensor) if inlined else next(rest), is_unsigned(tensor.dtype))
            for (tensor, _), inlined in zip(inputs, literal, strict=True)
        ]
        running = [Scalar(next(rest), is_unsigned(initial.dtype))] if initial else []
        return body(*scalars, *running).value

    (result,) = build.generic(
        [tensor.value for tensor, _ in operands],
        [_starting_value(initial) if initial else build.empty(result_shape, element_type(dtype))],
        [*(indices for _, indices in operands), parallel],
        scalar_body,
        ["reduction" if loop in reduced else "parallel" for loop in range(len(shape))],
    )
    return Tensor(result, dtype)


def elementwise(
    body: Body, *operands: Tensor, dtype: npt.DTypeLike | None = None, shape: Shape | None = None
) -> Tensor:
    """Broadcasts as numpy does. The result has the first operand's type, unless another is given."""
    shape = broadcast_shapes(shape or (), *(operand.shape for operand in operands))
    accesses = [broadcast_access(operand, shape) for operand in operands]
    return generic(body, accesses, shape, operands[0].dtype if dtype is None else dtype)


def broadcast_access(tensor: Tensor, shape: Shape) -> Access:
    return tensor, build.broadcast_indexing(tensor.shape, shape)


def reduce(x: Tensor, axes: Sequence[int], combine: str, identity: float) -> Tensor:
    """Folds the axes away with one of `Scalar.binary`'s ops."""
    initial = full([size for axis, size in enumerate(x.shape) if axis not in axes], identity, x.dtype)
    return generic(
        lambda element, total: element.binary(combine, total),
        [(x, range(x.rank))],
        x.shape,
        x.dtype,
        axes,
        initial,
    )


def contract(factors: Sequence[Access], shape: Sequence[int], kept: int) -> Tensor:
    """The sum of products over all the loops but the first `kept`, in the factors' own type."""

    def body(*scalars: Scalar) -> Scalar:
        return scalars[-1] + functools.reduce(Scalar.__mul__, scalars[:-1])

    zeros = full(shape[:kept], 0, factors[0][0].dtype)
    return generic(body, factors, shape, zeros.dtype, range(kept, len(shape)), zeros)


def _starting_value(initial: Tensor) -> ir.Value:
    is_splat = initial.array is not None and (initial.size == 1 or not any(initial.array.strides))
    return build.fill(initial.shape, _first_element(initial)) if is_splat else initial.value


def _first_element(tensor: Tensor) -> ir.Value:
    return build.scalar(np.asarray(tensor.array).flat[0].item(), element_type(tensor.dtype))
