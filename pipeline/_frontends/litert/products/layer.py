"""A convolution or a matrix product, apart from the arithmetic that its operands' types call for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from pipeline._frontends.litert.activations import fused
from pipeline._frontends.litert.node import Node, Port, Scales
from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import transpose
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array

# Of an input, weights and a bias, in one type. The result has its channels last.
Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]


@dataclass(frozen=True)
class Operand:
    tensor: Tensor
    quantization: Scales | None

    @staticmethod
    def of(node: Node, position: int, rank: int | None = None) -> Operand:
        tensor, port = node[position], node.inputs[position]
        if rank not in (None, tensor.rank):
            raise ModelError(
                f"its input '{node.input_name(position)}' must have rank {rank}, not {tensor.rank}"
            )
        return Operand(tensor, port.quantization if port else None)

    @property
    def scales(self) -> Scales:
        if self.quantization is None:
            raise ModelError(f"its operand of type {self.tensor.dtype} has no scale")
        return self.quantization

    def transposed(self, *order: int) -> Operand:
        """Permutes the last axes."""
        first = self.tensor.rank - len(order)
        return replace(
            self, tensor=transpose(self.tensor, [*range(first), *(first + axis for axis in order)])
        )

    def symmetric(self) -> Operand:
        """For the kernels that never read their weights' zero points."""
        return Operand(self.tensor, replace(self.scales, zero=np.zeros_like(self.scales.zero)))


@dataclass(frozen=True)
class Layer:
    x: Operand
    weights: Operand
    bias: Tensor | None
    result: Port
    product: Product
    # The weights' axis for the result's channels, and those that the sums run along.
    channel_axis: int
    summed_axes: Sequence[int]
    activation: int = Activation.NONE

    def __post_init__(self) -> None:
        if self.bias and self.bias.size != self.channels:
            raise ModelError(f"it has {self.channels} output channels, and a bias of shape {self.bias.shape}")
        if self.bias and is_floating(self.bias.dtype) != is_floating(self.x.tensor.dtype):
            raise ModelError(
                f"a bias of type {self.bias.dtype} does not fit an input of {self.x.tensor.dtype}"
            )

    @property
    def channels(self) -> int:
        return self.weights.tensor.shape[self.channel_axis]

    @property
    def is_float(self) -> bool:
        return is_floating(self.x.tensor.dtype) and is_floating(self.weights.tensor.dtype)

    @property
    def is_hybrid(self) -> bool:
        return is_floating(self.x.tensor.dtype) and not self.is_float

    @property
    def weight_scales(self) -> Array:
        """One in all, or one for each channel."""
        scales = self.weights.scales
        if scales.block:
            raise CompileError("only FULLY_CONNECTED, on a float input, takes blockwise weights")
        if scales.scale.size not in (1, self.channels):
            raise ModelError("its weights must have one scale, or one for each output channel")
        return scales.scale

    def in_floats(self) -> Tensor:
        x = widened(self.x.tensor)
        sums = self.product(x, cast(self.weights.tensor, x.dtype), self.bias and cast(self.bias, x.dtype))
        return cast(self.activated(sums), self.x.tensor.dtype)

    def activated(self, sums: Tensor) -> Tensor:
        return (
            sums if self.activation == Activation.NONE else elementwise(partial(fused, self.activation), sums)
        )
