"""Factorizations and solvers for small matrices, unrolled into one step for each row."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pipeline._frontends.pytorch.assertions import linalg_message
from pipeline._frontends.pytorch.decompose.checks import require
from pipeline._frontends.pytorch.nodes import Decompositions, aten

_MOST_ROWS = 32


def _at(size: int, position: int | Tensor) -> Tensor:
    return torch.arange(size) == position


def _past(size: int, position: int) -> Tensor:
    return torch.arange(size) > position


def _identity(a: Tensor) -> Tensor:
    return torch.eye(a.shape[-2], dtype=a.dtype).expand(*a.shape[:-1], -1)


def _first_failure(failed: Tensor) -> Tensor:
    """LAPACK's `info`: where on the diagonal it failed, counted from one, or zero."""
    return torch.cat([failed.new_zeros(*failed.shape[:-1], 1), failed], -1).int().argmax(-1).int()


def _check_errors(info: Tensor, name: str, **_: Any) -> None:
    require(info == 0, linalg_message(name))


def _solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return _solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    size = a.shape[-1]
    for row in reversed(range(size)) if upper else range(size):
        solved, column = b[..., row : row + 1, :], a[..., row : row + 1]
        solved = solved if unitriangular else solved / column[..., row : row + 1, :]
        waiting = ~_past(size, row - 1) if upper else _past(size, row)
        b = solved.where(_at(size, row)[:, None], (b - column * solved).where(waiting[:, None], b))
    return b.clone()


def _triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unit: bool = False
) -> Any:
    x = _solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unit)
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


def _cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    a, size = a.mT if upper else a, a.shape[-1]
    for step in range(size):
        column = a[..., step : step + 1] / a[..., step : step + 1, step : step + 1].sqrt()
        a = column.where(_at(size, step), (a - column * column.mT).where(_past(size, step), a))
    info = _first_failure(~(a.diagonal(0, -2, -1) > 0))
    if check_errors:
        _check_errors(info, "linalg.cholesky_ex")
    return a.tril().mT if upper else a.tril(), info


def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    require(factor.diagonal(0, -2, -1) != 0, "cholesky_inverse: the factor is singular")
    return _cholesky_solve(_identity(factor), factor, upper)


def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return _solve_triangular(lower.mT, _solve_triangular(lower, b, upper=False), upper=True)


def _swap_rows(a: Tensor, row: int, other: Tensor) -> Tensor:
    """`other` has a last dimension of one."""
    size = a.shape[-2]
    sources = other.where(_at(size, row), torch.arange(size).masked_fill(_at(size, other), row))
    return a.gather(-2, sources[..., None].expand(a.shape))


def _factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Gaussian elimination with partial pivoting, in LAPACK's form."""
    (rows, columns), pivots = a.shape[-2:], [torch.zeros(*a.shape[:-2], 0, dtype=torch.int64)]
    for step in range(min(rows, columns)):
        pivots.append(a[..., step : None if pivot else step + 1, step].abs().argmax(-1, True) + step)
        a = _swap_rows(a, step, pivots[-1])
        row = a[..., step : step + 1, :]
        diagonal = row[..., step : step + 1]
        factors = a[..., step : step + 1] / diagonal.masked_fill(diagonal == 0, 1)
        eliminated = factors.where(_at(columns, step), (a - factors * row).where(_past(columns, step), a))
        a = eliminated.where(_past(rows, step)[:, None], a)
    info = _first_failure(a.diagonal(0, -2, -1) == 0)
    if check_errors:
        _check_errors(info, "an LU factorization")
    return a.clone(), (torch.cat(pivots, -1) + 1).int(), info


def _permutation(lu: Tensor, pivots: Tensor) -> Tensor:
    """The matrix P of A = PLU."""
    swapped = _identity(lu)
    for step in range(pivots.shape[-1]):
        swapped = _swap_rows(swapped, step, pivots[..., step : step + 1].long() - 1)
    return swapped.mT.clone()


def _unpack(lu: Tensor, pivots: Tensor, data: bool = True, permutation: bool = True) -> tuple[Tensor, ...]:
    size, nothing = min(lu.shape[-2:]), lu.new_empty(0)
    lower = lu[..., :size].tril(-1) + torch.eye(lu.shape[-2], size, dtype=lu.dtype)
    factors = (lower, lu[..., :size, :].triu()) if data else (nothing, nothing)
    return _permutation(lu, pivots) if permutation else nothing, *factors


def _lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    if not left:
        return _lu_solve(lu, pivots, b.mT, adjoint=not adjoint).mT
    if adjoint:
        b = _solve_triangular(lu.mT, b, upper=False)
        return _permutation(lu, pivots) @ _solve_triangular(lu.mT, b, upper=True, unitriangular=True)
    b = _solve_triangular(lu, _permutation(lu, pivots).mT @ b, upper=False, unitriangular=True)
    return _solve_triangular(lu, b, upper=True)


def _solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    lu, pivots, info = _factor(a, check_errors=check_errors)
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    x = _lu_solve(lu, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, lu, pivots, info


def _invert(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    lu, pivots, info = _factor(a, check_errors=check_errors)
    return _lu_solve(lu, pivots, _identity(a)), info


def _signed_diagonal(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The factors of the determinant, and the factorization that they came from."""
    lu, pivots, _ = _factor(a)
    diagonal = lu.diagonal(0, -2, -1)
    return diagonal.where(pivots == torch.arange(1, a.shape[-1] + 1), -diagonal), lu, pivots


def _determinant(a: Tensor) -> tuple[Tensor, ...]:
    factors, *rest = _signed_diagonal(a)
    return factors.prod(-1), *rest


def _log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    factors, *rest = _signed_diagonal(a)
    return factors.sign().prod(-1), factors.abs().log().sum(-1), *rest


def _reflect(a: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Multiplies by the product of the Householder reflections that are stored below a's diagonal."""
    if not left:
        return _reflect(a, tau, other.mT, True, not transpose).mT
    vectors, steps = a.tril(-1) + torch.eye(*a.shape[-2:], dtype=a.dtype), range(tau.shape[-1])
    for step in steps if transpose else reversed(steps):
        vector = vectors[..., step : step + 1]
        other = other - tau[..., step, None, None] * vector * (vector * other).sum(-2, True)
    return other.clone()


def _if_small(decomposition: Callable[..., Any], matrix: int = 0) -> Callable[..., Any]:
    def guarded(*args: Any, **options: Any) -> Any:
        is_small = max(args[matrix].shape[-2:]) <= _MOST_ROWS and not args[matrix].is_complex()
        return decomposition(*args, **options) if is_small else NotImplemented

    return guarded


DECOMPOSITIONS: Decompositions = {
    aten._linalg_check_errors.default: _check_errors,
    aten._linalg_det.default: _if_small(_determinant),
    aten._linalg_slogdet.default: _if_small(_log_determinant),
    aten._linalg_solve_ex.default: _if_small(_solve),
    aten.cholesky_inverse.default: _if_small(_cholesky_inverse),
    aten.cholesky_solve.default: _if_small(_cholesky_solve, 1),
    aten.linalg_cholesky_ex.default: _if_small(_cholesky),
    aten.linalg_householder_product.default: _if_small(
        lambda a, tau: _reflect(a, tau, _identity(a)[..., : a.shape[-1]])
    ),
    aten.linalg_inv_ex.default: _if_small(_invert),
    aten.linalg_lu.default: _if_small(
        lambda a, pivot=True: _unpack(*_factor(a, pivot=pivot)[:2], True, pivot)
    ),
    aten.linalg_lu_factor_ex.default: _if_small(_factor),
    aten.linalg_lu_solve.default: _if_small(_lu_solve),
    aten.linalg_solve_triangular.default: _if_small(_solve_triangular),
    aten.lu_unpack.default: _if_small(_unpack),
    aten.ormqr.default: _if_small(_reflect),
    aten.triangular_solve.default: _if_small(_triangular_solve, 1),
}
