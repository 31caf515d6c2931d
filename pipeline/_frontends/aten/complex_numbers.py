"""Complex tensors inside a program, as pairs of real ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._frontends.aten.pointwise import as_tensor
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.complex_numbers import (
    Complex,
    ComplexScalar,
    Value,
    complex_elementwise,
    real_elementwise,
    transform,
)
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import broadcast, split, stack
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError
from pipeline_ir.dtypes import DType

# These treat both parts alike. The arguments that hold their data are `_DATA`.
_LINEAR = (
    *("_unsafe_view", "alias", "clone", "squeeze", "unsqueeze", "view"),
    *("permute", "expand", "repeat", "flip"),
    *("select", "slice", "select_scatter", "slice_scatter", "split_with_sizes", "cat", "constant_pad_nd"),
    *("index", "index_select", "gather", "embedding", "unfold", "diagonal", "as_strided"),
    *("full", "copy", "where", "neg", "add", "sub", "sum", "mean", "cumsum"),
)
_DATA = ("self", "other", "src", "tensors", "weight", "value", "fill_value")

ExtendedLowering = Callable[[Call], Value | Sequence[Value]]


def has_complex_numbers(call: Call) -> bool:
    return call.dtype.kind == "c" or any(isinstance(given, Complex) for given in call.arguments.values())


def extend(real: Mapping[str, Lowering]) -> dict[str, ExtendedLowering]:
    """The lowerings of real tensors, which now take complex ones too, and those that only these have."""
    own = {name: partial(_partwise, real[name]) for name in _LINEAR} | _ARITHMETIC

    def lower(call: Call) -> Value | Sequence[Value]:
        if not has_complex_numbers(call):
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
            return [part(name, tensor) for tensor in value]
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


def _binary(body: Callable[[ComplexScalar, ComplexScalar], ComplexScalar], call: Call) -> Complex:
    return complex_elementwise(body, _parts(call[0], _part_type(call)), _parts(call[1], _part_type(call)))


def _conjugate(z: Complex) -> Complex:
    return Complex(z.real, elementwise(Scalar.__neg__, z.imag))


def _magnitude(call: Call) -> Tensor:
    return real_elementwise(abs, call[0])


def _from_pairs(call: Call) -> Complex:
    return Complex(*split(call[0], [1, 1], -1))


def _joined(call: Call) -> Complex:
    return Complex(call["real"], call["imag"]).map(lambda part: broadcast(part, call.shape))


def _fourier(call: Call) -> Value:
    to_real, from_real = call.name == "_fft_c2r", call.name == "_fft_r2c"
    return transform(
        call[0],
        call["dim"],
        [(call.shape if to_real else call[0].shape)[axis] for axis in call["dim"]],
        inverse=not call.get("forward", from_real),
        onesided=call.get("onesided", to_real),
        power=-call["normalization"] / 2,
    )


_ARITHMETIC: dict[str, ExtendedLowering] = {
    "_to_copy": _convert,
    "abs": _magnitude,
    "div": partial(_binary, ComplexScalar.__truediv__),
    "exp": lambda call: complex_elementwise(ComplexScalar.exp, call[0]),
    "mul": partial(_binary, ComplexScalar.__mul__),
}
_COMPLEX_ONLY: dict[str, ExtendedLowering] = {
    **dict.fromkeys(("_fft_c2c", "_fft_c2r", "_fft_r2c"), _fourier),
    **dict.fromkeys(("_conj", "_conj_physical"), lambda call: _conjugate(call[0])),
    "complex": _joined,
    "view_as_complex": _from_pairs,
    "view_as_real": lambda call: stack([call[0].real, call[0].imag], -1),
}
