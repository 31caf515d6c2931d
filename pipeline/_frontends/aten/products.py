"""Matrix products and convolutions. torch-mlir has those of floats, but would sum integers in 64 bits."""

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._frontends.aten.windows import windows_of
from pipeline._tensor_ops.arithmetic import add, cast, widened
from pipeline._tensor_ops.loops import contract
from pipeline._tensor_ops.movement import along, reshape
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline._tensor_ops.windows import grouped_product, padded


def _matmul(call: Call) -> Tensor | None:
    a, b = call[0], call[1]
    if is_floating(call.dtype) and a.dtype == call.dtype and not (a.is_ranged or b.is_ranged) and a.size:
        return None
    *batch, row, column, inner = range(a.rank + 1)
    a, b = (widened(cast(each, call.dtype)) for each in (a, b))
    factors = [(a, [*batch, row, inner]), (b, [*batch, inner, column])]
    return cast(contract(factors, (*call.shape, a.shape[-1]), a.rank), call.dtype)


def _convolution(call: Call) -> Tensor | None:
    x, weight, bias, groups = call[0], call["weight"], call["bias"], call["groups"]
    is_spelled_out = all(len(call[each]) == x.rank - 2 for each in ("stride", "padding", "dilation"))
    is_fixed = not x.is_ranged and not weight.is_ranged
    if is_floating(x.dtype) and is_fixed and x.size and is_spelled_out and (x.rank == 4 or groups == 1):
        return None
    windows = windows_of(call, weight.shape[2:])
    sums = reshape(
        grouped_product(widened(padded(x, windows, 0)), widened(weight), windows, groups), call.shape
    )
    return cast(add(sums, bias and along(widened(bias), 1, x.rank)), x.dtype)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("mm", "bmm", "_int_mm"), _matmul),
    "convolution": _convolution,
}
