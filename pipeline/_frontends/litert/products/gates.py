"""An LSTM's operands, which LiteRT gives gate by gate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline._frontends.litert.node import Node, Scales
from pipeline._frontends.litert.products.layer import Operand
from pipeline._tensor_ops.movement import concat
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError

# The input gate, the forget gate, the cell's candidate and the output gate. The candidate has no peephole.
_GATES, _PEEPING = "ifgo", "ifo"


@dataclass(frozen=True)
class Gates:
    """One direction. Each method joins the gates' operands of a kind, in `order`."""

    node: Node
    # Where its seventeen weights and biases begin among the operands, and its two states.
    first: int
    hidden: int
    # Where its layer norms' gains begin, if the op can have any.
    first_gain: int | None = None

    def __post_init__(self) -> None:
        if self.node.option("diagonalRecurrentTensors"):
            raise CompileError("diagonal recurrent weights are not supported")

    @property
    def order(self) -> str:
        return _GATES if self.node.optional(self.first) else _GATES[1:]

    def input_weights(self) -> Operand:
        return self._joined(self.first, _GATES, 2)

    def recurrent_weights(self) -> Operand:
        return self._joined(self.first + 4, _GATES, 2)

    def peepholes(self) -> Operand | None:
        return self._joined(self.first + 8, _PEEPING, 1) if self.node.optional(self.first + 10) else None

    def bias(self) -> Operand:
        return self._joined(self.first + 11, _GATES, 1)

    def projection(self) -> Operand | None:
        return Operand.of(self.node, self.first + 15, 2) if self.node.optional(self.first + 15) else None

    def projection_bias(self) -> Tensor | None:
        return self.node.optional(self.first + 16)

    def gains(self) -> Operand | None:
        if self.first_gain is None or not self.node.optional(self.first_gain + 1):
            return None
        return self._joined(self.first_gain, _GATES, 1)

    def _joined(self, first: int, names: str, rank: int) -> Operand:
        parts = [
            Operand.of(self.node, at, rank) for at, name in enumerate(names, first) if name in self.order
        ]
        if len({part.tensor.shape for part in parts}) > 1:
            raise ModelError(f"its gates differ in the shapes {[part.tensor.shape for part in parts]}")
        return Operand(concat([part.tensor for part in parts], 0), parts[0].quantization and _by_row(parts))


def _by_row(parts: Sequence[Operand]) -> Scales:
    """No recurrent kernel reads its weights' zero points."""
    scale = np.concatenate([np.broadcast_to(part.scales.scale, part.tensor.shape[:1]) for part in parts])
    return Scales(scale, np.zeros(scale.shape, np.int64), 0)
