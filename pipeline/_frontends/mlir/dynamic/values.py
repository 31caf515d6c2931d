"""What each value of the old function has become: a tensor, a size or a scalar."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import quant

from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.ranges import size_value
from pipeline_ir.sizes import Axis, Dim, Size
from pipeline_ir.sizes.dynamic import mixed_operands

# An integer that follows from the sizes alone is a `Dim`, and a boolean one is 0 or 1.
Known = Tensor | Dim | ir.Value


class Values(dict[ir.Value, Known]):
    def tensor(self, old: ir.Value) -> Tensor:
        if not isinstance(known := self[old], Tensor):
            raise CompileError("with ranges, an argument or a result must be a tensor")
        return known

    def is_size(self, old: ir.Value) -> bool:
        return isinstance(self[old], int | Size)

    def size(self, old: ir.Value) -> Dim:
        if not isinstance(known := self[old], int | Size):
            raise CompileError("with ranges, a size or an offset cannot depend on the data")
        return known

    def mixed_list(self, op: ir.Operation, attribute: str, segment: int) -> list[Dim]:
        given = mixed_operands(op, attribute, segment)
        return [entry if isinstance(entry, int) else self.size(entry) for entry in given]

    def value(self, old: ir.Value) -> ir.Value:
        """The new value, in the element type of the old one."""
        known = self[old]
        if isinstance(known, Tensor):
            return with_element(known.padded, old.type.element_type)
        return known if isinstance(known, ir.Value) else size_value(known, old.type)


def with_element(value: ir.Value, element: ir.Type) -> ir.Value:
    """Converts between codes and their quant type, or from i64 to index."""
    if value.type.element_type == element:
        return value
    if isinstance(element, ir.IndexType):
        return build.elementwise([value], element, build.to_index)
    return build.create("quant.scast", build.tensor_type(value.type.shape, element), [value])


def known_from(new: ir.Value, extents: Sequence[Axis] | None = None) -> Known:
    """A tensor of a quant type becomes a `Tensor` of its codes."""
    if not isinstance(new.type, ir.RankedTensorType):
        return new
    element = new.type.element_type
    storage = element.storage_type if isinstance(element, quant.QuantizedType) else element
    codes = with_element(new, storage) if isinstance(storage, ir.IntegerType) else new
    return Tensor(codes, dtype_of(storage), extents)
