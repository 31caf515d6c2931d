"""Complex tensors inside a model, as pairs of real ones: a spectrum, and what is read from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch_mlir import ir

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import floats
from pipeline._frontends.litert.ops.operands import of_shape
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.complex_numbers import (
    Complex,
    ComplexScalar,
    complex_elementwise,
    real_elementwise,
    transform,
)
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import CompileError

# These treat both parts alike.
_PARTWISE = (
    *("EXPAND_DIMS", "RESHAPE", "SHAPE", "SQUEEZE", "TRANSPOSE"),
    *("BROADCAST_TO", "CONCATENATION", "GATHER", "SLICE", "STRIDED_SLICE"),
)


class _ComplexTensor(Tensor):
    def __init__(self, parts: Complex) -> None:
        super().__init__(
            parts.real.padded, np.result_type(parts.real.dtype, np.complex64), parts.real.extents
        )
        self.parts = parts

    @property
    def padded(self) -> ir.Value:
        raise CompileError("complex numbers are supported only between ops: take their REAL and IMAG parts")


def extend(real: Mapping[str, Lowering]) -> dict[str, Lowering]:
    """The lowerings of real tensors, some of which now take complex ones, and those that only these have."""

    def lower(node: Node) -> Tensor | Sequence[Tensor]:
        if not any(port and port.dtype.kind == "c" for port in (*node.inputs, *node.outputs)):
            return real[node.op](node)
        if node.op in _PARTWISE:
            return _partwise(real[node.op], node)
        if node.op not in _ARITHMETIC:
            raise CompileError("complex numbers are not supported here")
        return _ARITHMETIC[node.op](node)

    return {**dict.fromkeys(real, lower), **_COMPLEX_ONLY}


def _parts(x: Tensor) -> Complex:
    if isinstance(x, _ComplexTensor):
        return x.parts
    if x.array is not None and x.dtype.kind == "c":
        return Complex(constant(x.array.real), constant(x.array.imag))
    return Complex(x, full(x.shape, 0, x.dtype))


def _partwise(lowering: Lowering, node: Node) -> Tensor:
    def lower(part: str) -> Tensor:
        operands = [getattr(_parts(x), part) if x and x.dtype.kind == "c" else x for x in node.operands]
        result = lowering(replace(node, operands=operands))
        assert isinstance(result, Tensor)
        return result

    return _ComplexTensor(Complex(lower("real"), lower("imag"))) if node.dtype.kind == "c" else lower("real")


def _cast(node: Node) -> Tensor:
    if node.dtype.kind != "c":
        return cast(_parts(node[0]).real, node.dtype)
    return _ComplexTensor(_parts(node[0]).map(lambda part: cast(part, np.finfo(node.dtype).dtype)))


def _product(node: Node) -> Tensor:
    return _ComplexTensor(complex_elementwise(ComplexScalar.__mul__, _parts(node[0]), _parts(node[1])))


def _rfft2d(node: Node) -> Tensor:
    x = floats(node[0])
    of_shape(node, 1, (2,))
    axes, lengths = [x.axis(-2), x.axis(-1)], node.sizes(1, least=1)
    spectrum = transform(x, axes, lengths, inverse=False, onesided=True, power=0)
    assert isinstance(spectrum, Complex)
    return _ComplexTensor(spectrum)


_ARITHMETIC: dict[str, Lowering] = {"CAST": _cast, "MUL": _product}
_COMPLEX_ONLY: dict[str, Lowering] = {
    "COMPLEX_ABS": lambda node: real_elementwise(ComplexScalar.__abs__, _parts(node[0])),
    "IMAG": lambda node: _parts(node[0]).imag,
    "REAL": lambda node: _parts(node[0]).real,
    "RFFT2D": _rfft2d,
}
