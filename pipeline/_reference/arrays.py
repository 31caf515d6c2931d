"""Values of the IR as the arrays that native code reads."""

from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline_errors import CompileError, InputError
from pipeline_ir.dtypes import Array, DType, bit_width, dtype_of, type_name


@dataclass(frozen=True)
class ArrayType:
    """A tensor's shape and element type. A scalar is an array without dimensions."""

    shape: tuple[int, ...]
    dtype: DType

    @staticmethod
    def of(type: ir.Type) -> "ArrayType":
        if not isinstance(type, ir.ShapedType):
            return ArrayType((), dtype_of(type))
        if not type.has_static_shape:
            raise CompileError(f"the reference needs static shapes, but a value is a {type}")
        return ArrayType(tuple(type.shape), dtype_of(type.element_type))

    def zeros(self) -> Array:
        return np.zeros(self.shape, self.dtype)

    def accept(self, array: Array) -> Array:
        """The same bits, contiguous and of this very type."""
        array = np.asarray(array)
        if array.shape != self.shape or _signless(array.dtype) != _signless(self.dtype):
            raise InputError(
                f"expected {self.dtype.name}{list(self.shape)}, but got {array.dtype.name}{list(array.shape)}"
            )
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        bits = bit_width(type_name(self.dtype))
        if 1 < bits < 8:
            # LLVM relies on the rest of the byte being zero.
            array = np.asarray(array.view(np.uint8) & np.uint8((1 << bits) - 1))
        return array.view(self.dtype)


def _signless(dtype: DType) -> str:
    return dtype.name.removeprefix("u")
