"""One call of an ATen op, as its lowering sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_ir.dtypes import DType

# The arguments that name dimensions. A lowering gets them counted from the front.
DIMENSIONS = ("dim", "dims", "dim1", "dim2", "dimension")


@dataclass(frozen=True)
class Call:
    name: str
    # By the names of the op's schema, and in its order.
    arguments: dict[str, Any]
    # Of the first result.
    shape: Shape
    dtype: DType

    def __getitem__(self, key: int | str) -> Any:
        return list(self.arguments.values())[key] if isinstance(key, int) else self.arguments[key]

    def get(self, name: str, default: Any = None) -> Any:
        """An argument that some overloads lack, or that may be None."""
        return default if self.arguments.get(name) is None else self.arguments[name]

    def without_scalars(self) -> "Call":
        """To an op that works along a dimension, a scalar is a line of one element."""
        if self.arguments.keys().isdisjoint(DIMENSIONS):
            return self
        lines = {
            name: reshape(argument, (1,))
            for name, argument in self.arguments.items()
            if isinstance(argument, Tensor) and not argument.rank
        }
        return replace(self, arguments=self.arguments | lines)


# A result may have any shape with the right elements in the right order. None leaves the op to torch-mlir.
Lowering = Callable[[Call], Tensor | Sequence[Tensor] | None]
