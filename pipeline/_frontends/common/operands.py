"""Reading the operands of a graph's node: as tensors, as constants, or as sizes."""

from abc import ABC, abstractmethod
from typing import Any

from torch_mlir import ir

from pipeline._tensor_ops.computed import elements_of, known_size, sizes_from
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array
from pipeline_ir.locations import describe_location
from pipeline_ir.sizes import Dim

_MOST_INFERRED = 16


class RunTimeOperandError(CompileError):
    """An operand that decides a rank, or how an op is built, is not known at compile time."""


class Operands(ABC):
    @abstractmethod
    def optional(self, position: int) -> Tensor | None:
        """None where the node leaves the operand out."""

    @abstractmethod
    def input_name(self, position: int) -> str: ...

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.optional(position)
        if tensor is None:
            raise ModelError(f"its input {position} is missing")
        return tensor

    def known(self, position: int) -> Array:
        """An operand that must be known at compile time. It may hold `Size`s, such as `2 * length`."""
        array = None if self[position].is_ranged else self[position].known
        if array is None and (array := inferred_elements(self[position])) is None:
            raise RunTimeOperandError(
                f"its input '{self.input_name(position)}' must be known at compile time, "
                "but depends on the data"
            )
        return array

    def number(self, position: int, default: Any = None) -> Any:
        """An operand of one element, which must be known. It may be absent if there is a default."""
        if default is not None and self.optional(position) is None:
            return default
        self._check_is_one(position)
        return self.known(position).item()

    def sizes(self, position: int, least: int = 0, most: int | None = None) -> list[Dim]:
        """The elements of an operand that gives sizes. Those that depend on the data are measured."""
        if self[position].known is not None:
            return list(self.known(position).ravel().tolist())
        return sizes_from(elements_of(self[position]), self.name, least, most)

    def size(self, position: int, least: int = 0, most: int | None = None) -> Dim:
        """`sizes`, for an operand of one element."""
        self._check_is_one(position)
        return self.sizes(position, least, most)[0]

    @property
    def name(self) -> str:
        """For `--bound`. Inside a standard's definition of an op, it is that op's."""
        return describe_location(ir.Location.current)

    def _check_is_one(self, position: int) -> None:
        if self[position].size != 1:
            raise ModelError(f"its input '{self.input_name(position)}' must have one element")


def inferred_elements(x: Tensor) -> Array | None:
    """The elements of a short vector of integers that did not fold, if all follow from the sizes even so."""
    if x.is_ranged or x.rank > 1 or x.size > _MOST_INFERRED or x.dtype.kind != "i":
        return None
    sizes = list(map(known_size, elements_of(x)))
    return None if None in sizes else constant(sizes if x.rank else sizes[0], x.dtype).known
