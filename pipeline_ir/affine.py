"""The value of an affine expression, in numpy arrays, in sizes, or in any other arithmetic."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from torch_mlir import ir

T = TypeVar("T")
# For the class of each binary expression, the function that computes it.
AffineOps = Mapping[type, Callable[[Any, Any], Any]]

_OPS: AffineOps = {
    ir.AffineAddExpr: operator.add,
    ir.AffineCeilDivExpr: lambda x, y: -(-x // y),
    ir.AffineFloorDivExpr: operator.floordiv,
    ir.AffineModExpr: operator.mod,
    ir.AffineMulExpr: operator.mul,
}


def affine_function(
    expression: ir.AffineExpr, number: Callable[[int], T], ops: AffineOps = _OPS, first_symbol: int = 0
) -> Callable[[Sequence[T]], T]:
    """Reads an expression once, to evaluate it many times. `number` converts its constants.

    The function takes the values of `d0, d1, ...`, and from position `first_symbol` those of `s0, s1, ...`.
    """
    if isinstance(expression, ir.AffineDimExpr):
        return operator.itemgetter(expression.position)
    if isinstance(expression, ir.AffineSymbolExpr):
        return operator.itemgetter(first_symbol + expression.position)
    if isinstance(expression, ir.AffineConstantExpr):
        value = expression.value
        return lambda _: number(value)
    left = affine_function(expression.lhs, number, ops, first_symbol)
    right = affine_function(expression.rhs, number, ops, first_symbol)
    combine = ops[type(expression)]
    return lambda operands: combine(left(operands), right(operands))


def evaluate_index(expression: ir.AffineExpr, dims: Sequence[Any]) -> Any:
    """With numpy arrays for `d0, d1, ...`."""
    return affine_function(expression, np.array)(dims)


def evaluate_map(mapping: ir.AffineMap, operands: Sequence[int]) -> list[int]:
    """The results of an op such as `affine.apply`, whose operands are ints or sizes."""
    return [affine_function(result, int, _OPS, mapping.n_dims)(operands) for result in mapping.results]


def loops_in(expression: ir.AffineExpr) -> set[int]:
    """The positions of the dimensions that it names."""
    if isinstance(expression, ir.AffineDimExpr):
        return {expression.position}
    return loops_in(expression.lhs) | loops_in(expression.rhs) if type(expression) in _OPS else set()
