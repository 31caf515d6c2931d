"""One call of an ATen op, as its lowering sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch_mlir import ir

from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Shape, Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.dtypes import Array, DType

# The arguments that name dimensions. A lowering gets them counted from the front.
_DIMENSIONS = ("dim", "dims", "dim0", "dim1", "dim2", "dimension", "start_dim", "end_dim")


@dataclass(frozen=True)
class Call:
    name: str
    # By the names of the op's schema, and in its order.
    arguments: dict[str, Any]
    # Of the first result. It has -1 for a size that the op itself finds.
    shape: Shape
    dtype: DType
    # For such a size: the name by which the user can bound it, and the bound that the model has asserted.
    size_name: str = ""
    size_bound: int | None = None

    def __getitem__(self, key: int | str) -> Any:
        return list(self.arguments.values())[key] if isinstance(key, int) else self.arguments[key]

    def get(self, name: str, default: Any = None) -> Any:
        """An argument that some overloads lack, or that may be None."""
        return default if self.arguments.get(name) is None else self.arguments[name]

    def from_the_front(self) -> "Call":
        """With no dimension that counts from the back."""
        names = [name for name in _DIMENSIONS if self.get(name) is not None]
        if not names:
            return self
        rank = max(part.rank for part in self[0]) if self.name == "cat" else self[0].rank
        rank = max(rank + (self.name == "unsqueeze"), 1)

        def counted(given: Any) -> Any:
            if isinstance(given, list):
                return list(map(counted, given))
            if not -rank <= given < rank:
                raise ModelError(f"the dimension {given} is out of range")
            return given % rank

        return replace(self, arguments=self.arguments | {name: counted(self[name]) for name in names})

    def without_scalars(self) -> "Call":
        """To an op that works along a dimension, a scalar is a line of one element."""
        if self.arguments.keys().isdisjoint(_DIMENSIONS):
            return self
        lines = {
            name: reshape(argument, (1,))
            for name, argument in self.arguments.items()
            if isinstance(argument, Tensor) and not argument.rank
        }
        return replace(self, arguments=self.arguments | lines)


class Weight(Tensor):
    """A constant that no op folds into, since another op or entry point may share it."""

    def __init__(self, value: ir.Value, dtype: DType, read: Callable[[], Array]) -> None:
        super().__init__(value, dtype)
        self.read = read


def as_constant(argument: Any) -> Tensor:
    """A number or a weight as a tensor whose `array` is known. Any other tensor stays as it is."""
    if isinstance(argument, Weight):
        return constant(argument.read()).named(argument.name)
    return argument if isinstance(argument, Tensor) else constant(argument)


# A result may have any shape with the right elements in the right order. One of several results may be a
# `CompileError`, which is raised if that result is used.
Lowering = Callable[[Call], Tensor | Sequence[Tensor]]
