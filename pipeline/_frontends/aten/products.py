"""Matrix products and convolutions."""

from dataclasses import replace

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._frontends.aten.windows import windows_of
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.products import convolution, matmul, transposed_convolution
from pipeline._tensor_ops.tensor import Tensor


def _matmul(call: Call) -> Tensor:
    return matmul(cast(call[0], call.dtype), cast(call[1], call.dtype))


def _convolution(call: Call) -> Tensor:
    weight = call["weight"]
    windows, convolve = windows_of(call, weight.shape[2:]), convolution
    if call["transposed"]:
        windows = [replace(window, size=window.count, count=window.size) for window in windows]
        convolve = transposed_convolution
    return convolve(call[0], weight, call["bias"], windows, call["groups"])


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("mm", "bmm", "_int_mm"), _matmul),
    "convolution": _convolution,
}
