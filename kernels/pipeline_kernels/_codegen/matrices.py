"""Cooperative matrices. A subgroup holds each, and no invocation knows which elements are its own."""

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import SharedArray, subscript
from pipeline_kernels._codegen.registers import Kind, Reg
from pipeline_kernels._targets import MatrixProduct

# The gpu dialect cannot convert integers. A widening stands in for that until it is SPIR-V.
_ELEMENTWISE = {"FAdd": "addf", "FSub": "subf", "FMul": "mulf", "FDiv": "divf", "ConvertSToF": "extf"}


def features_for(matrix: MatrixProduct) -> set[str]:
    return {"cooperative_matrix", "vulkan_memory_model", matrix.operand_feature}


def _name_of(matrix: MatrixProduct) -> str:
    """As an artifact lists it among its features."""
    return f"shape_{matrix.rows}x{matrix.columns}x{matrix.depth}_{matrix.operand}"


@dataclass(frozen=True)
class Matrices:
    """The matrices of one product. Addresses and strides count an array's own elements, of any type.

    Both must come to a multiple of 16 bytes.
    """

    kernel: Kernel
    shape: MatrixProduct

    def __post_init__(self) -> None:
        self.kernel.subgroup = self.kernel.target.subgroup
        self.kernel.b.features |= features_for(self.shape)
        self.kernel.matrices.add(_name_of(self.shape))

    @property
    def accumulator(self) -> Kind:
        return "i32" if self.shape.operand == "i8" else "f32"

    def zeros(self, element: Kind) -> Reg:
        b = self.kernel.b
        return b.emit("gpu.subgroup_mma_constant_matrix", self._sum_kind(element), b.constant(0, element))

    def held_zeros(self) -> Reg:
        """Integer zeros that stay in registers. NVK would fill those anew for each use of a constant."""
        b, shape = self.kernel.b, self.shape
        zero = b.emit("spirv.Constant", "si8", value=b.integer_attribute(0, "si8"))
        kinds = (
            self._operand_kind(shape.rows, shape.depth, "AOp"),
            self._operand_kind(shape.depth, shape.columns, "BOp"),
        )
        left, right = (b.emit("gpu.subgroup_mma_constant_matrix", kind, zero) for kind in kinds)
        return self.multiply_add(left, right, self.zeros(self.accumulator))

    def left(self, array: SharedArray, at: Index, stride: int) -> Reg:
        """Each row's steps lie side by side."""
        return self._load(self._operand_kind(self.shape.rows, self.shape.depth, "AOp"), array, at, stride)

    def right(self, array: SharedArray, at: Index, stride: int, *, by_columns: bool = True) -> Reg:
        """Each column's steps lie side by side, or else each step's columns."""
        kind = self._operand_kind(self.shape.depth, self.shape.columns, "BOp")
        return self._load(kind, array, at, stride, by_columns=by_columns)

    def floats(self, array: SharedArray, at: Index, stride: int, *, by_columns: bool = False) -> Reg:
        """A matrix like a sum in f32. A stride of zero repeats one row, or one column."""
        return self._load(self._sum_kind("f32"), array, at, stride, by_columns=by_columns)

    def multiply_add(self, left: Reg, right: Reg, total: Reg) -> Reg:
        return self.kernel.b.emit("gpu.subgroup_mma_compute", total.kind, left, right, total)

    def elementwise(self, name: str, *operands: Reg) -> Reg:
        """`FAdd`, `FSub`, `FMul` or `FDiv` of sums in f32, or `ConvertSToF` of one in integers."""
        kind = ir.Attribute.parse(f"#gpu<mma_element_wise {_ELEMENTWISE[name]}>")
        return self.kernel.b.emit(
            "gpu.subgroup_mma_elementwise", self._sum_kind("f32"), *operands, opType=kind
        )

    def store(self, total: Reg, array: SharedArray, at: Index, stride: int) -> None:
        b = self.kernel.b
        lead = b.integer_attribute(stride, "index")
        b.effect("gpu.subgroup_mma_store_matrix", total, array.memref, subscript(b, at), leadDimension=lead)

    def _load(
        self, kind: Kind, array: SharedArray, at: Index, stride: int, *, by_columns: bool = False
    ) -> Reg:
        b, order = self.kernel.b, {"transpose": ir.UnitAttr.get()} if by_columns else {}
        lead = b.integer_attribute(stride, "index")
        return b.emit(
            "gpu.subgroup_mma_load_matrix", kind, array.memref, subscript(b, at), leadDimension=lead, **order
        )

    def _operand_kind(self, rows: int, columns: int, use: str) -> Kind:
        element = "si8" if self.shape.operand == "i8" else "f16"
        return f'!gpu.mma_matrix<{rows}x{columns}x{element}, "{use}">'

    def _sum_kind(self, element: Kind) -> Kind:
        return f'!gpu.mma_matrix<{self.shape.rows}x{self.shape.columns}x{element}, "COp">'
