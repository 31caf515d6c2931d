"""Showing what codes stand for, where a format computes on them directly.

The IR of a LiteRT operator or of ONNX's `QLinearConv` holds only a ratio of scales. To compare such a model
with a float one, its results get a dequantize and a quantize, which change no code but state the scale.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pipeline._tensor_ops.quantization import GivenQuantization, dequantize, quantize
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.casts import Rounding

_IS_ON = ContextVar("stating_scales", default=False)


@contextmanager
def stating_scales() -> Iterator[None]:
    """Around an import."""
    token = _IS_ON.set(True)
    try:
        yield
    finally:
        _IS_ON.reset(token)


def with_stated_scale(codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    is_activation = codes.known is None and codes.dtype.kind in "iu" and codes.dtype.itemsize <= 2
    if not (_IS_ON.get() and is_activation and scale.size == 1):
        return codes
    given = GivenQuantization(codes.dtype, codes.shape, scale, zero)
    return quantize(dequantize(codes, given), given, Rounding.DIVIDE)
