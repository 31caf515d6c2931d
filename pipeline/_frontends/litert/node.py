"""What a lowering is given: one operator, with its operands, its options and the file's types for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pipeline._frontends.common.operands import Operands
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.dtypes import Array, DType

# Returns the node's only output, or all of them.
Lowering = Callable[["Node"], Tensor | Sequence[Tensor]]


@dataclass(frozen=True, eq=False)
class Scales:
    """A code stands for `(code - zero) * scale`. The two arrays have one shape.

    | Kind       | `axis`           | `block`  | The arrays' shape                             |
    | per tensor | None             | None     | [1]                                           |
    | per axis   | that axis        | None     | [its size]                                    |
    | blockwise  | the blocked axis | a length | the tensor's, with that axis divided by it    |
    """

    scale: Array
    zero: Array
    axis: int | None = None
    block: int | None = None


@dataclass(frozen=True)
class Port:
    """A tensor as the file declares it."""

    name: str
    # Of its codes, if it is quantized.
    dtype: DType
    # None for a dynamic size. As in LiteRT, a result's shape is only a hint: its kernel finds the true one.
    shape: tuple[int | None, ...]
    quantization: Scales | None = None
    # Its operand is dense even so. LiteRT has other kernels for it, which may round otherwise.
    is_sparse: bool = False


class Subgraphs(Protocol):
    """The file's subgraphs, by number."""

    def ops_in(self, index: int) -> list[str]: ...


@dataclass(frozen=True)
class Node(Operands):
    """`node[i]` is an operand. A quantized one is its codes."""

    # Such as "CONV_2D", or a custom op's code.
    op: str
    version: int
    # The schema's table, such as `Conv2DOptionsT`, or None if the file has none. For a custom op, its bytes.
    options: Any
    inputs: Sequence[Port | None]
    outputs: Sequence[Port]
    # The integer LSTMs keep the scales of their gates in these.
    intermediates: Sequence[Port]
    operands: Sequence[Tensor | None]
    subgraphs: Subgraphs
    # A recurrent op puts the next value of each variable operand here, by position.
    updates: dict[int, Tensor] = field(default_factory=dict)

    def optional(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None

    def input_name(self, position: int) -> str:
        port = self.inputs[position]
        return port.name if port else ""

    def option(self, name: str) -> Any:
        """A field of its options. Where the file has none, LiteRT takes zeros."""
        return getattr(self.options, name, 0)

    def tensors(self, start: int = 0) -> list[Tensor]:
        return [self[position] for position in range(start, len(self.operands))]

    @property
    def dtype(self) -> DType:
        """Of the first output."""
        return self.outputs[0].dtype

    @property
    def is_custom(self) -> bool:
        return isinstance(self.options, bytes)

    @property
    def is_quantized(self) -> bool:
        """Converters leave scales on plain 32-bit integers too, which kernels ignore."""
        ports = (*self.inputs, *self.outputs)
        return any(port and port.quantization and port.dtype.itemsize <= 2 for port in ports)
