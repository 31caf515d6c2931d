"""The value of an affine expression, in numpy arrays or in sizes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

_OPS: dict[type, Callable[[Any, Any], Any]] = {
    ir.AffineAddExpr: operator.add,
    ir.AffineCeilDivExpr: lambda x, y: -(-x // y),
    ir.AffineFloorDivExpr: operator.floordiv,
    ir.AffineModExpr: operator.mod,
    ir.AffineMulExpr: operator.mul,
}


def evaluate_index(
    expression: ir.AffineExpr,
    dims: Sequence[Any],
    symbols: Sequence[Any] = (),
    number: Callable[[int], Any] = np.array,
) -> Any:
    """`dims` and `symbols` are the values of `d0, d1, ...` and `s0, s1, ...`. `number` converts constants."""
    if isinstance(expression, ir.AffineDimExpr):
        return dims[expression.position]
    if isinstance(expression, ir.AffineSymbolExpr):
        return symbols[expression.position]
    if isinstance(expression, ir.AffineConstantExpr):
        return number(expression.value)
    left, right = (evaluate_index(side, dims, symbols, number) for side in (expression.lhs, expression.rhs))
    return _OPS[type(expression)](left, right)


def evaluate_map(mapping: ir.AffineMap, operands: Sequence[int]) -> list[int]:
    """The results of an op such as `affine.apply`, whose operands are ints or sizes."""
    dims, symbols = operands[: mapping.n_dims], operands[mapping.n_dims :]
    return [evaluate_index(result, dims, symbols, int) for result in mapping.results]
