"""Complex tensors inside a program, as pairs of real ones. Fourier transforms multiply by their basis."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._frontends.aten.pointwise import as_tensor, hypotenuse
from pipeline._tensor_ops.arithmetic import add, cast, divide, multiply, subtract
from pipeline._tensor_ops.loops import contract, elementwise
from pipeline._tensor_ops.movement import broadcast, move_axis, reshape, sliced, split, stack
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array, DType

# The basis grows with the square of the length.
_LONGEST_TRANSFORM = 4096
# These treat both parts alike. The arguments that hold their data are `_DATA`.
_LINEAR = (
    *(
        "_unsafe_view",
        "alias",
        "clone",
        "squeeze",
        "unsqueeze",
        "view",
        "permute",
        "expand",
        "repeat",
        "flip",
    ),
    *("select", "slice", "select_scatter", "slice_scatter", "split_with_sizes", "cat", "constant_pad_nd"),
    *("index", "index_select", "gather", "embedding", "unfold", "diagonal", "as_strided"),
    *("full", "copy", "where", "neg", "add", "sub", "sum", "mean", "cumsum"),
)
_DATA = ("self", "other", "src", "tensors", "weight", "value", "fill_value")


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imag: Tensor

    def map(self, function: Callable[[Tensor], Tensor]) -> "Complex":
        return Complex(function(self.real), function(self.imag))


Value = Tensor | Complex
ExtendedLowering = Callable[[Call], Value | Sequence[Value] | None]


def extend(real: Mapping[str, Lowering]) -> dict[str, ExtendedLowering]:
    """The lowerings of real tensors, which now take complex ones too, and those that only these have."""
    own = {name: partial(_partwise, real[name]) for name in _LINEAR} | _ARITHMETIC

    def lower(call: Call) -> Value | Sequence[Value] | None:
        if call.dtype.kind != "c" and not any(isinstance(each, Complex) for each in call.arguments.values()):
            return real[call.name](call)
        if call.name not in own:
            raise CompileError("complex numbers are not supported here")
        return own[call.name](call)

    return {**dict.fromkeys(real, lower), **_COMPLEX_ONLY}


def _part_type(call: Call) -> DType:
    return np.finfo(call.dtype).dtype


def _parts(value: Any, dtype: DType) -> Complex:
    if isinstance(value, Complex):
        return value.map(lambda part: cast(part, dtype))
    if isinstance(value, Tensor):
        return Complex(cast(value, dtype), broadcast(constant(0, dtype), value.shape))
    return Complex(as_tensor(value.real, dtype), as_tensor(value.imag, dtype))


def _partwise(lowering: Lowering, call: Call) -> Complex | list[Complex]:
    if isinstance(call.get("alpha"), complex) or call.dtype.kind != "c":
        raise CompileError("this form is not supported for complex numbers")

    def part(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [part(name, each) for each in value]
        return getattr(_parts(value, _part_type(call)), name)

    def lower(name: str) -> Any:
        data = {key: part(name, value) for key, value in call.arguments.items() if key in _DATA}
        return lowering(replace(call, arguments=call.arguments | data, dtype=_part_type(call)))

    real, imag = lower("real"), lower("imag")
    return Complex(real, imag) if isinstance(real, Tensor) else list(map(Complex, real, imag))


def _convert(call: Call) -> Value:
    if call.dtype.kind == "c":
        return _parts(call[0], _part_type(call))
    return cast(_magnitude(call) if call.dtype == np.bool_ else call[0].real, call.dtype)


def _product(a: Complex, b: Complex, times: Callable[[Tensor, Tensor], Tensor] = multiply) -> Complex:
    real = subtract(times(a.real, b.real), times(a.imag, b.imag))
    return Complex(real, add(times(a.real, b.imag), times(a.imag, b.real)))


def _operands(call: Call) -> tuple[Complex, Complex]:
    return _parts(call[0], _part_type(call)), _parts(call[1], _part_type(call))


def _quotient(call: Call) -> Complex:
    a, b = _operands(call)
    size = elementwise(hypotenuse, b.real, b.imag)
    direction = _conjugate(b).map(lambda part: divide(part, size))
    return _product(a, direction).map(lambda part: divide(part, size))


def _conjugate(z: Complex) -> Complex:
    return Complex(z.real, elementwise(Scalar.__neg__, z.imag))


def _magnitude(call: Call) -> Tensor:
    return elementwise(hypotenuse, call[0].real, call[0].imag)


def _exponential(call: Call) -> Complex:
    def part(name: str) -> Tensor:
        return elementwise(lambda a, b: a.apply("math.exp") * b.apply(name), call[0].real, call[0].imag)

    return Complex(part("math.cos"), part("math.sin"))


def _from_pairs(call: Call) -> Complex:
    return Complex(*split(call[0], [1, 1], -1))


def _joined(call: Call) -> Complex:
    return Complex(call["real"], call["imag"]).map(lambda part: broadcast(part, call.shape))


def _times_matrix(rows: Tensor, matrix: Tensor) -> Tensor:
    return contract([(rows, [0, 2]), (matrix, [2, 1])], (rows.shape[0], matrix.shape[1], matrix.shape[0]), 2)


def _basis(sources: int, results: int, length: int, forward: bool, normalization: int) -> Array:
    if length > _LONGEST_TRANSFORM:
        raise CompileError(f"only transforms of up to {_LONGEST_TRANSFORM} points are supported")
    turns = np.outer(range(sources), range(results)) % length / length
    return np.exp((-2j if forward else 2j) * np.pi * turns) / math.pow(length, normalization / 2)


def _transform(x: Value, axis: int, basis: Array) -> Complex:
    first = x.real if isinstance(x, Complex) else x
    shape = (*first.shape[:axis], *first.shape[axis + 1 :], basis.shape[1])

    def rows(part: Tensor) -> Tensor:
        return reshape(move_axis(sliced(part, {axis: slice(len(basis))}), axis, -1), (-1, len(basis)))

    matrix = Complex(constant(basis.real, first.dtype), constant(basis.imag, first.dtype))
    if isinstance(x, Complex):
        result = _product(x.map(rows), matrix, _times_matrix)
    else:
        result = matrix.map(partial(_times_matrix, rows(x)))
    return result.map(lambda part: move_axis(reshape(part, shape), -1, axis))


def _fourier(call: Call) -> Value:
    x, to_real = call[0], call.name == "_fft_c2r"
    sizes = (x.real if isinstance(x, Complex) else x).shape
    for axis in call["dim"] if to_real else call["dim"][::-1]:
        options = (call.get("forward", not to_real), call["normalization"])
        if to_real and axis == call["dim"][-1]:
            # Of a one-sided spectrum, each bin but the first and the middle stands for its mirror image too.
            length = call.shape[axis]
            weights = 1 + (np.arange(length // 2 + 1) * 2 % length != 0)
            return _transform(x, axis, weights[:, None] * _basis(len(weights), length, length, *options)).real
        x = _transform(x, axis, _basis(sizes[axis], call.shape[axis], sizes[axis], *options))
    return x


_ARITHMETIC: dict[str, ExtendedLowering] = {
    "_to_copy": _convert,
    "abs": _magnitude,
    "div": _quotient,
    "exp": _exponential,
    "mul": lambda call: _product(*_operands(call)),
}
_COMPLEX_ONLY: dict[str, ExtendedLowering] = {
    **dict.fromkeys(("_fft_c2c", "_fft_c2r", "_fft_r2c"), _fourier),
    **dict.fromkeys(("_conj", "_conj_physical"), lambda call: _conjugate(call[0])),
    "complex": _joined,
    "view_as_complex": _from_pairs,
    "view_as_real": lambda call: stack([call[0].real, call[0].imag], -1),
}
