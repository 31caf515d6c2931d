"""Checks on the data. One that fails is an error after the run."""

from torch_mlir.dialects import cf

from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import build


def checked(x: Tensor, condition: Tensor, message: str) -> Tensor:
    """`x`, and an error wherever the condition does not hold. The check runs only if the result is used."""

    def body(element: Scalar, holds: Scalar) -> Scalar:
        cf.assert_(holds.value, message)
        return element

    return elementwise(body, x, condition)


def require(condition: Tensor, message: str) -> None:
    """An error unless its one element holds, whatever else the function computes."""
    cf.assert_(build.extract(reshape(condition, ()).padded, []), message)
