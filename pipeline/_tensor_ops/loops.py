"""What every op is made of: `generic` builds a `linalg.generic` on tensors, and the rest call it."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy.typing as npt
from torch_mlir import ir

from pipeline._tensor_ops.conditions import agree
from pipeline._tensor_ops.masks import mask_body
from pipeline._tensor_ops.relayout import with_extents
from pipeline._tensor_ops.scalar import Scalar, is_unsigned
from pipeline._tensor_ops.tensor import Shape, Tensor, broadcast_shapes, full
from pipeline_ir import build
from pipeline_ir.halves import Halves
from pipeline_ir.sizes import Axis, Extent, Size, extents_of, is_ranged, padded_shape
from pipeline_ir.sizes.dynamic import sizes_of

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
    """One loop for each of `shape`. The result has an axis for each that is not `reduced`.

    `body` takes an element of each input and, with `initial`, the total so far. It is written for the true
    sizes: padding is taken care of here. A matmul of [m, k] and [k, n] is

        generic(lambda a, b, total: total + a * b, [(x, [0, 2]), (y, [2, 1])], [m, n, k], dtype, [2], zeros)
    """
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

    sizes = _dynamic_sizes(shape, operands) if build.DYNAMIC in shape else padded_shape(extents)
    (result,) = build.generic(
        [as_read(*access, loops).padded for access in operands],
        [_starting_value(initial, extents) if initial else build.empty(sizes, dtype)],
        [*(indices for _, indices in operands), parallel],
        scalar_body,
        ["reduction" if loop in reduced else "parallel" for loop in range(len(shape))],
    )
    if not is_ranged(shape):
        return Tensor(result, dtype)
    mask_body(result.owner.operation, loops)
    return Tensor(result, dtype, extents)


def fold(
    body: Callable[..., Sequence[Scalar]],
    inputs: Sequence[Access],
    shape: Sequence[int],
    reduced: Sequence[int],
    initials: Sequence[Tensor],
) -> list[Tensor]:
    """`generic` for a reduction with several totals, such as a maximum and its position."""
    if 0 in shape:
        return list(initials)
    loops, parallel = extents_of_loops(shape, inputs), [n for n in range(len(shape)) if n not in reduced]
    extents = [loops[loop] for loop in parallel]
    signs = [is_unsigned(x.dtype) for x in (*(tensor for tensor, _ in inputs), *initials)]
    results = build.generic(
        [as_read(*access, loops).padded for access in inputs],
        [_starting_value(initial, extents) for initial in initials],
        [*(indices for _, indices in inputs), *[parallel] * len(initials)],
        lambda *arguments: [total.value for total in body(*map(Scalar, arguments, signs))],
        ["reduction" if loop in reduced else "parallel" for loop in range(len(shape))],
    )
    mask_body(results[0].owner.operation, loops)
    return [Tensor(result, x.dtype, extents) for result, x in zip(results, initials, strict=True)]


def elementwise(
    body: Body, *operands: Tensor, dtype: npt.DTypeLike | None = None, shape: Shape | None = None
) -> Tensor:
    """Broadcasts as numpy does. The result has the first operand's type, unless another is given."""
    shape = broadcast_shapes(shape or (), *(operand.shape for operand in operands))
    accesses = [(operand, build.broadcast_indexing(operand.shape, shape)) for operand in operands]
    return generic(body, accesses, shape, operands[0].dtype if dtype is None else dtype)


def tabulate(shape: Sequence[int], dtype: npt.DTypeLike, element: Body) -> Tensor:
    """The tensor that holds `element(i, j, ...)` at each position."""
    return generic(lambda: element(*map(Scalar.loop_index, range(len(shape)))), [], shape, dtype)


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


def for_loop(
    start: Scalar, stop: Scalar, carried: Sequence[Scalar], body: Callable[..., Sequence[Scalar]]
) -> list[Scalar]:
    """An `scf.for` in a body. `body` takes the index and the carried values, and gives their next ones."""

    def with_signs(values: Sequence[ir.Value]) -> list[Scalar]:
        return [Scalar(value, like.unsigned) for value, like in zip(values, carried, strict=True)]

    def step(position: ir.Value, *values: ir.Value) -> list[ir.Value]:
        return [result.value for result in body(Scalar(position, True), *with_signs(values))]

    return with_signs(build.for_loop(start.value, stop.value, [first.value for first in carried], step))


def _starting_value(initial: Tensor, extents: Sequence[Axis]) -> ir.Value:
    initial = with_extents(initial, extents)
    return build.fill(initial.padded_shape, initial.element()) if initial.is_splat else initial.padded


def _dynamic_sizes(shape: Sequence[int], operands: Sequence[Access]) -> list[int]:
    """With the size of an operand in place of each `?`."""
    found = {
        _loop_of(index): size
        for x, own in operands
        for index, size in zip(own, sizes_of(x.value), strict=True)
    }
    return [found[loop] if size == build.DYNAMIC else size for loop, size in enumerate(shape)]


def _loop_of(index: int | ir.AffineExpr) -> int | None:
    """The loop that an index is, unless it is a formula or a constant."""
    if isinstance(index, int):
        return index
    return expr.position if isinstance(expr := _simplified(index), ir.AffineDimExpr) else None


def _simplified(expr: ir.AffineExpr) -> ir.AffineExpr:
    """MLIR folds `d0 floordiv 1` to `d0`, but the bindings keep the class asked for, whose `lhs` crashes."""
    return expr.maybe_downcast()


def extents_of_loops(shape: Sequence[int], operands: Sequence[Access]) -> list[Axis]:
    """Each loop takes the extent of the largest operand that it indexes, so that this one need not move."""
    loops: list[Axis] = list(shape)
    if not is_ranged(shape):
        return loops
    # An index such as `d0 * 2 + d1` needs the true positions of its loops.
    indices = (index for _, own in operands for index in own)
    computed = {loop for index in indices if _loop_of(index) is None for loop in _loops_in(index)}
    stored = [(tensor, own) for tensor, own in operands if not tensor.is_splat]
    for tensor, own in sorted(stored, key=lambda access: math.prod(access[0].padded_shape)):
        for loop, extent in zip(map(_loop_of, own), tensor.extents, strict=True):
            if loop is not None and loop not in computed and extent.valid == shape[loop]:
                loops[loop] = extent
    return loops


def _loops_in(index: int | ir.AffineExpr) -> list[int]:
    if not isinstance(index, int) and isinstance(expr := _simplified(index), ir.AffineBinaryExpr):
        return _loops_in(expr.lhs) + _loops_in(expr.rhs)
    return [] if (loop := _loop_of(index)) is None else [loop]


def as_read(x: Tensor, indices: Sequence[int | ir.AffineExpr], loops: Sequence[Axis]) -> Tensor:
    """An operand, moved to the extents of the loops that index it."""
    if not x.is_ranged and not any(isinstance(loop, Extent | Size) for loop in loops):
        return x
    extents, axes = extents_of(loops), list[Axis]()
    for loop, size in zip(map(_loop_of, indices), x.shape, strict=True):
        if loop is not None:
            agree(size, extents[loop].valid)
        axes.append(size if loop is None else extents[loop])
    return with_extents(x, axes)
