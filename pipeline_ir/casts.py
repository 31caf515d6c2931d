"""Quantize and dequantize as the quant dialect spells them: a cast of the value and a cast of the storage.

`quant.scast` takes only integers, so FP8 and FP4 codes stay in their quant type.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Self

from torch_mlir import ir
from torch_mlir.dialects import quant

from pipeline_ir import attributes
from pipeline_ir.build import create, tensor_type
from pipeline_ir.dtypes import is_float
from pipeline_ir.quantization import (
    EXPRESSED_TYPES,
    STORAGE_TYPES,
    Quantization,
    has_dynamic_blocks,
    is_quantized,
    storage_name,
)
from pipeline_ir.traversal import producer
from pipeline_ir.values import is_plain_tensor

_UNIFORM = (
    quant.UniformQuantizedType,
    quant.UniformQuantizedPerAxisType,
    quant.UniformQuantizedSubChannelType,
)


class Rounding(Enum):
    """The formulas of a quantize, which disagree near ties. A value is the flag that marks a qcast."""

    # round(x / scale) + zero, as in ONNX. This is a bare qcast's.
    DIVIDE = None
    # round(x * (1 / scale)) + zero, as in PyTorch
    RECIPROCAL = attributes.RECIPROCAL
    # round(x / scale + zero), as in StableHLO
    ZERO_FIRST = attributes.ZERO_FIRST
    # round(x / scale) + zero with ties away from zero, as in LiteRT. The others take ties to even.
    TIES_AWAY = attributes.TIES_AWAY

    @classmethod
    def of(cls, qcast: ir.Operation) -> "Rounding":
        marked = (rounding for rounding in cls if rounding.value and rounding.value.is_on(qcast))
        return next(marked, cls.DIVIDE)

    @property
    def op(self) -> str:
        """The op that rounds to a whole number."""
        return "math.round" if self is Rounding.TIES_AWAY else "math.roundeven"

    @property
    def marks(self) -> dict[str, ir.Attribute]:
        """The attributes of a qcast that rounds so."""
        return self.value.entry(True) if self.value else {}


def quantize(value: ir.Value, parameters: Quantization, *, rounding: Rounding = Rounding.DIVIDE) -> ir.Value:
    """The codes of a float tensor."""
    return _codes(create("quant.qcast", parameters.tensor_type(value.type.shape), [value], rounding.marks))


def dequantize(codes: ir.Value, parameters: Quantization) -> ir.Value:
    """The floats that a tensor of codes stands for."""
    shape = codes.type.shape
    quantized = _storage_cast(codes, parameters.tensor_type(shape))
    return create("quant.dcast", tensor_type(shape, parameters.expressed), [quantized])


@dataclass(frozen=True)
class Quantize:
    """A `quant.qcast` of a ranked tensor."""

    op: ir.Operation

    @classmethod
    def of(cls, op: ir.Operation | None) -> Self | None:
        return cls(op) if op is not None and op.name == "quant.qcast" and _is_uniform(op.result) else None

    @property
    def source(self) -> ir.Value:
        return self.op.operands[0]

    @cached_property
    def parameters(self) -> Quantization:
        return Quantization.of(self.op.result.type)

    @property
    def rounding(self) -> Rounding:
        return Rounding.of(self.op)

    def apply(self, value: ir.Value, parameters: Quantization) -> ir.Value:
        """The codes of another value, by this op's formula."""
        return quantize(value, parameters, rounding=self.rounding)

    def replaced_by(self, codes: ir.Value) -> dict[ir.Operation, ir.Value | None]:
        """A replacement that leaves no storage cast to be undone by the next."""
        readers = [use.owner.operation for use in self.op.result.uses]
        casts = [op for op in readers if op.name == "quant.scast"]
        rest = _storage_cast(codes, self.op.result.type) if len(casts) < len(readers) else None
        return {**dict.fromkeys(casts, codes), self.op: rest}


@dataclass(frozen=True)
class Dequantize:
    """A `quant.dcast` of a ranked tensor."""

    op: ir.Operation

    @classmethod
    def of(cls, op: ir.Operation | None) -> Self | None:
        return (
            cls(op) if op is not None and op.name == "quant.dcast" and _is_uniform(op.operands[0]) else None
        )

    @cached_property
    def parameters(self) -> Quantization:
        return Quantization.of(self.op.operands[0].type)

    def codes(self) -> ir.Value:
        return codes_in(self.op.operands[0])


def codes_in(value: ir.Value) -> ir.Value:
    """For a tensor of a quant type it builds a storage cast, unless there is one to look through."""
    if not is_quantized(value.type):
        return value
    cast = producer(value, "quant.scast")
    return _codes(value) if cast is None else cast.operands[0]


def _is_uniform(value: ir.Value) -> bool:
    if not is_plain_tensor(value) or 0 in value.type.shape or has_dynamic_blocks(value.type):
        return False
    element = value.type.element_type
    if not isinstance(element, _UNIFORM):
        return False
    return str(element.storage_type) in STORAGE_TYPES and str(element.expressed_type) in EXPRESSED_TYPES


def _codes(quantized: ir.Value) -> ir.Value:
    storage = storage_name(quantized.type.element_type)
    return (
        quantized
        if is_float(storage)
        else _storage_cast(quantized, tensor_type(quantized.type.shape, storage))
    )


def _storage_cast(value: ir.Value, type_: ir.Type) -> ir.Value:
    if value.type == type_:
        return value
    cast = producer(value, "quant.scast")
    if cast is not None and cast.operands[0].type == type_:
        return cast.operands[0]
    return create("quant.scast", type_, [value])
