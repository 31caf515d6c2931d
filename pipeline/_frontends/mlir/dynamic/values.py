"""What each value of the old function has become: a tensor, a size or a scalar."""

from collections.abc import Sequence
from itertools import chain, repeat

from torch_mlir import ir
from torch_mlir.dialects import quant

from pipeline._frontends.mlir.pending import size_name
from pipeline._tensor_ops.complex_numbers import Complex
from pipeline._tensor_ops.computed import size_from
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError
from pipeline_ir import build, sizes
from pipeline_ir.dtypes import dtype_of, type_name
from pipeline_ir.ranges import size_value
from pipeline_ir.sizes import Axis, Dim, Size
from pipeline_ir.sizes.dynamic import mixed_operands

# An integer that follows from the sizes alone is a `Dim`, and a boolean one is 0 or 1.
Known = Tensor | Complex | Dim | ir.Value


class Values(dict[ir.Value, Known]):
    def tensor(self, old: ir.Value) -> Tensor:
        if not isinstance(known := self[old], Tensor):
            raise CompileError("with ranges, an argument or a result must be a tensor")
        return known

    def is_size(self, old: ir.Value) -> bool:
        return isinstance(self[old], int | Size)

    def size(self, old: ir.Value, most: int | None = None) -> Dim:
        """It is measured if it depends on the data. `most` is a bound that its use implies."""
        if not isinstance(known := self[old], int | Size):
            self[old] = known = size_from(self.as_tensor(old), size_name(old), most=most)
        return known

    def mixed_list(
        self, op: ir.Operation, attribute: str, segment: int, limits: Sequence[Dim] = ()
    ) -> list[Dim]:
        pairs = zip(
            mixed_operands(op, attribute, segment), chain(map(sizes.most, limits), repeat(None)), strict=False
        )
        return [entry if isinstance(entry, int) else self.size(entry, most) for entry, most in pairs]

    def offsets(self, op: ir.Operation, segment: int) -> list[Dim | Tensor]:
        """Those of a slice. One that depends on the data stays on the device."""
        given = mixed_operands(op, "static_offsets", segment)
        return [
            x if isinstance(x, int) else self.size(x) if self.is_size(x) else self.as_tensor(x) for x in given
        ]

    def as_tensor(self, old: ir.Value) -> Tensor:
        """A scalar gets rank 0."""
        if isinstance(known := self[old], Tensor):
            return known
        assert not isinstance(known, Complex)
        dtype = dtype_of(old.type)
        if isinstance(known, ir.Value):
            return Tensor(build.fill([], build.convert(known, type_name(dtype))), dtype)
        return constant(known, dtype)

    def value(self, old: ir.Value) -> ir.Value:
        """The new value, in the element type of the old one."""
        known = self[old]
        if isinstance(known, Tensor):
            return with_element(known.padded, old.type.element_type)
        assert not isinstance(known, Complex)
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
