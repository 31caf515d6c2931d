"""Fourier transforms, random bits and linear algebra. For a CPU, JAX writes the last as calls of LAPACK."""

import numpy as np

from pipeline._frontends.mlir.stablehlo.node import Lowering, Node, enum
from pipeline._tensor_ops.arithmetic import add, compare, where
from pipeline._tensor_ops.bit_generators import philox_bits, threefry_bits
from pipeline._tensor_ops.complex_numbers import Value, transform
from pipeline._tensor_ops.linear_algebra import cholesky, lower_upper, solve_triangular
from pipeline._tensor_ops.loops import elementwise, tabulate
from pipeline._tensor_ops.movement import move_axis
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.sizes import minimum

_NONE = np.iinfo(np.int32).max


def _fft(node: Node) -> Value:
    x, kind, lengths = node.operands[0], str(enum(node.op, "fft_type")), node.integers("fft_length")
    axes, inverse = range(x.rank - len(lengths), x.rank), kind.startswith("I")
    return transform(x, axes, lengths, inverse=inverse, onesided="R" in kind, power=-inverse)


def _random_bits(node: Node) -> tuple[Tensor, Tensor]:
    """The default is Philox, as on XLA's CPU."""
    state, dtype = node[0], node.dtypes[1]
    if state.dtype != np.uint64 or state.shape not in ((2,), (3,)) or is_floating(dtype):
        raise CompileError("only integers are supported, from a state of two or three ui64")
    generator = threefry_bits if enum(node.op, "rng_algorithm") == "THREE_FRY" else philox_bits
    return generator(state, node.shape(1, result=1), dtype)


def _flipped(x: Tensor, flips: bool = True) -> Tensor:
    return move_axis(x, -1, -2) if flips else x


def _cholesky(node: Node) -> Tensor:
    is_upper = not node.get("lower", False)
    factor = cholesky(_flipped(node[0], is_upper))
    rows, columns = (positions(factor.shape[-1], axis, 2, np.int32) for axis in (0, 1))
    return _flipped(where(compare("ge", rows, columns), factor, 0), is_upper)


def _solve(node: Node, *, left: bool, lower: bool, transposes: bool, unit_diagonal: bool) -> Tensor:
    flips = transposes == left
    a, b = _flipped(node[0], flips), _flipped(node[1], not left)
    return _flipped(solve_triangular(a, b, lower=lower != flips, unit_diagonal=unit_diagonal), not left)


def _triangular_solve(node: Node) -> Tensor:
    left, lower, unit_diagonal = map(node.get, ("left_side", "lower", "unit_diagonal"))
    transposes = enum(node.op, "transpose_a") != "NO_TRANSPOSE"
    return _solve(node, left=left, lower=lower, transposes=transposes, unit_diagonal=unit_diagonal)


def _first_failure(matrix: Tensor, relation: str) -> Tensor:
    """LAPACK's `info`: where the diagonal first lacks this relation to 0, counted from 1. Or else 0."""

    def place(*at: Scalar) -> Scalar:
        number = (at[-1] + 1).to(np.int32)
        return number.like(_NONE).where(matrix.unchecked_at(*at, at[-1]).compare(relation, 0), number)

    places = tabulate((*matrix.shape[:-2], minimum(*matrix.shape[-2:])), np.int32, place)
    first = reduce(places, [places.rank - 1], "min", _NONE)
    return elementwise(lambda number: number.where(number.compare("ne", _NONE), 0), first)


def _potrf(node: Node) -> list[Tensor]:
    is_upper = node.get("uplo") == ord("U")
    factor = cholesky(_flipped(node[0], is_upper))
    return [_flipped(factor, is_upper), _first_failure(factor, "gt")]


def _trsm(node: Node) -> Tensor:
    side, triangle, transposition, diagonal = (chr(node.get(x)) for x in ("side", "uplo", "trans_x", "diag"))
    if len(node.operands) > 2 and is_floating(node[2].dtype):
        raise CompileError("a factor `alpha` is not supported")
    return _solve(
        node,
        left=side == "L",
        lower=triangle == "L",
        transposes=transposition != "N",
        unit_diagonal=diagonal == "U",
    )


def _getrf(node: Node) -> list[Tensor]:
    factors, swaps = lower_upper(node[0])
    return [factors, add(swaps, 1), _first_failure(factors, "ne")]


_LAPACK: dict[str, Lowering] = {"getrf": _getrf, "potrf": _potrf, "trsm": _trsm}
LOWERINGS: dict[str, Lowering] = {
    **{f"@lapack_{kind}{name}_ffi": lowering for name, lowering in _LAPACK.items() for kind in "sd"},
    "@stablehlo.dynamic_rng_bit_generator": _random_bits,
    "cholesky": _cholesky,
    "fft": _fft,
    "rng_bit_generator": _random_bits,
    "triangular_solve": _triangular_solve,
}
