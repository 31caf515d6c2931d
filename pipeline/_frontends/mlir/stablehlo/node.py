"""An op as its lowering sees it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._frontends.mlir import pending
from pipeline._tensor_ops.complex_numbers import Complex, Value
from pipeline._tensor_ops.computed import elements_of, sizes_from
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError
from pipeline_ir.build import DYNAMIC
from pipeline_ir.constants import read_attribute
from pipeline_ir.dtypes import DType, dtype_of
from pipeline_ir.opaque import element_types
from pipeline_ir.sizes import Dim


@dataclass(frozen=True)
class Node:
    op: ir.Operation
    operands: Sequence[Value]
    # What a value from before the op has become. Its regions may read any.
    read: Callable[[ir.Value], Value]

    def __getitem__(self, position: int) -> Tensor:
        if isinstance(operand := self.operands[position], Complex):
            raise CompileError("complex numbers are not supported here")
        return operand

    def tensors(self, start: int = 0) -> list[Tensor]:
        return [self[position] for position in range(start, len(self.operands))]

    @property
    def name(self) -> str:
        return name_of(self.op)

    @property
    def dtypes(self) -> list[DType]:
        """Those of its results, with one for each part of a complex one."""
        results = element_types(self.op)[1]
        return [part_type(element) for element in results for _ in range(1 + is_complex(element))]

    @property
    def dtype(self) -> DType:
        return self.dtypes[0]

    def shape(self, operand: int | None = None, result: int = 0) -> Shape:
        """That of a result. The operand gives the sizes that its type lacks."""
        declared = self.op.results[result].type.shape
        if DYNAMIC not in declared:
            return tuple(declared)
        if operand is None:
            raise CompileError("its result needs a static shape")
        pairs = zip(declared, self.sizes(operand), strict=True)
        return tuple(given if size == DYNAMIC else size for size, given in pairs)

    def sizes(self, position: int) -> list[Dim]:
        """An operand's integers, in row-major order. Those that depend on the data are measured."""
        if (known := self[position].known) is not None:
            return list(known.ravel().tolist())
        return sizes_from(elements_of(self[position]), pending.size_name(self.op))

    def integers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        if name not in self.op.attributes:
            return list(default)
        attribute = self.op.attributes[name]
        is_dense = isinstance(attribute, ir.DenseElementsAttr)
        return list(read_attribute(attribute).ravel().tolist() if is_dense else attribute)

    def get(self, name: str, default: Any = None) -> Any:
        """A number, a flag or a string. A custom call has its own in a dictionary."""
        attributes = self.op.attributes
        nested = (attributes[key] for key in _NESTED if key in attributes)
        holders = [attributes, *(holder for holder in nested if isinstance(holder, ir.DictAttr))]
        return next((holder[name].value for holder in holders if name in holder), default)


# It gives a complex result as a `Complex`, or as its two parts in a row.
Lowering = Callable[[Node], Value | Sequence[Value]]

_NESTED = ("backend_config", "mhlo.backend_config", "mhlo.attributes")


def is_hlo(op: ir.Operation) -> bool:
    return _source_name(op).startswith(("stablehlo.", "chlo.", "tosa.scatter", "tosa.fft2d", "tosa.rfft2d"))


def title_of(op: ir.Operation) -> str:
    """For an error."""
    return f'stablehlo.custom_call of "{name[1:]}"' if (name := name_of(op))[0] == "@" else _source_name(op)


def _source_name(op: ir.Operation) -> str:
    return str(op.name.removeprefix(f"{pending.DEFERRED}."))


def name_of(op: ir.Operation) -> str:
    """`add` for `stablehlo.add`, `chlo.erf`, or `@Sharding` for a custom call."""
    if (name := _source_name(op)) == "stablehlo.custom_call":
        return f"@{op.attributes['call_target_name'].value}"
    return name.removeprefix("stablehlo.")


def enum(op: ir.Operation, name: str) -> str | None:
    """`LT` for `#stablehlo<comparison_direction LT>`."""
    return re.findall(r"\w+", str(op.attributes[name]))[-1] if name in op.attributes else None


def is_complex(element: ir.Type) -> bool:
    return isinstance(element, ir.ComplexType)


def part_type(element: ir.Type) -> DType:
    return np.dtype(dtype_of(element.element_type if is_complex(element) else element))
