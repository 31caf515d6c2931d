"""The ops of TOSA that upstream would lower to loops. They are decoded as StableHLO's are."""

from pipeline._frontends.mlir.stablehlo.node import Lowering, Node
from pipeline._tensor_ops.complex_numbers import Complex, Value, transform
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.scatter import put_slices
from pipeline._tensor_ops.tensor import Tensor


def _scatter(node: Node) -> Tensor:
    x, rows, updates = node.tensors()
    return put_slices(x, {0: positions(x.shape[0], 0, 2, rows.dtype), 1: rows}, updates)


def _fft(node: Node) -> Value:
    """Neither direction is scaled."""
    is_real = len(node.operands) == 1
    x = node[0] if is_real else Complex(*node.tensors())
    return transform(
        x, (1, 2), node[0].shape[1:], inverse=node.get("inverse", False), onesided=is_real, power=0
    )


LOWERINGS: dict[str, Lowering] = {"tosa.scatter": _scatter, "tosa.fft2d": _fft, "tosa.rfft2d": _fft}
