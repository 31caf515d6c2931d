"""The forms of `linalg.generic`: maps, tables and reductions."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy.typing as npt
from torch_mlir import ir

from pipeline._tensor_ops.conditions import agree
from pipeline._tensor_ops.extents import Extent, confine, padded_size
from pipeline._tensor_ops.padding import laid_out
from pipeline._tensor_ops.scalar import Scalar, is_unsigned
from pipeline._tensor_ops.tensor import Shape, Tensor, broadcast_shapes, full
from pipeline_ir import build
from pipeline_ir.halves import Halves
from pipeline_ir.sizes import is_ranged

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
    literal = [tensor.known is not None and tensor.size == 1 and not reduced for tensor, _ in inputs]
    operands = [access for access, inlined in zip(inputs, literal, strict=True) if not inlined]
    loops = extents_of_loops(shape, operands)
    extents = [loops[loop] for loop in parallel]

    def scalar_body(*arguments: ir.Value) -> ir.Value:
        rest = iter(arguments)
        scalars = [
            Scalar(tensor.element() if inlined else next(rest), is_unsigned(tensor.dtype))
            for (tensor, _), inlined in zip(inputs, literal, strict=True)
        ]
        running = [Scalar(next(rest), is_unsigned(initial.dtype))] if initial else []
        return body(*scalars, *running).value

    (result,) = build.generic(
        [as_read(*access, loops).padded for access in operands],
        [_starting_value(initial, extents) if initial else build.empty([*map(padded_size, extents)], dtype)],
        [*(indices for _, indices in operands), parallel],
        scalar_body,
        ["reduction" if loop in reduced else "parallel" for loop in range(len(shape))],
    )
    confine(result.owner.operation, loops)
    return Tensor(result, dtype, extents)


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


def contract(
    factors: Sequence[Access], shape: Sequence[int], kept: int, halves: Halves = Halves.MAY_OVERFLOW
) -> Tensor:
    """The sum of products over all the loops but the first `kept`, in the factors' own type."""

    def body(*scalars: Scalar) -> Scalar:
        return scalars[-1] + functools.reduce(Scalar.__mul__, scalars[:-1])

    zeros = full(shape[:kept], 0, factors[0][0].dtype)
    sums = generic(body, factors, shape, zeros.dtype, range(kept, len(shape)), zeros)
    if halves != Halves.MAY_OVERFLOW:
        halves.mark(sums.padded.owner.operation)
    return sums


def _starting_value(initial: Tensor, extents: Sequence[Extent]) -> ir.Value:
    initial = laid_out(initial, extents)
    return build.fill(initial.padded_shape, initial.element()) if initial.is_splat else initial.padded


def _loop_of(index: int | ir.AffineExpr) -> int | None:
    if isinstance(index, int):
        return index
    return expr.position if isinstance(expr := _simplified(index), ir.AffineDimExpr) else None


def _simplified(expr: ir.AffineExpr) -> ir.AffineExpr:
    """MLIR folds `d0 floordiv 1` to `d0`, but the bindings keep the class asked for, whose `lhs` crashes."""
    return expr.maybe_downcast()


def extents_of_loops(shape: Sequence[int], operands: Sequence[Access]) -> list[Extent]:
    """Those of the largest operand that a loop runs through, so that this need not move."""
    loops: list[Extent] = [(size,) for size in shape]
    if not is_ranged(shape):
        return loops
    # A formula of loops needs their true positions.
    computed = {
        x for _, indices in operands for each in indices if _loop_of(each) is None for x in _loops_in(each)
    }
    for tensor, indices in sorted(operands, key=lambda each: math.prod(each[0].padded_shape)):
        for loop, size, extents in zip(map(_loop_of, indices), tensor.shape, tensor.extents, strict=True):
            if loop is not None and loop not in computed and size == shape[loop] and not tensor.is_splat:
                loops[loop] = extents
    return loops


def _loops_in(index: int | ir.AffineExpr) -> list[int]:
    if not isinstance(index, int) and isinstance(expr := _simplified(index), ir.AffineBinaryExpr):
        return _loops_in(expr.lhs) + _loops_in(expr.rhs)
    return [] if (loop := _loop_of(index)) is None else [loop]


def as_read(x: Tensor, indices: Sequence[int | ir.AffineExpr], loops: Sequence[Extent]) -> Tensor:
    if not x.is_ranged and not is_ranged(*loops):
        return x
    axes: list[Extent] = []
    for loop, size in zip(map(_loop_of, indices), x.shape, strict=True):
        if loop is not None:
            agree(size, math.prod(loops[loop]))
        axes.append((size,) if loop is None else loops[loop])
    return laid_out(x, axes)
