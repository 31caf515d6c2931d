"""What a lowering is given: one node, with its operands, attributes and inferred results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import onnx

from pipeline._frontends.common.operands import Operands
from pipeline._frontends.common.shapes import ANONYMOUS
from pipeline._frontends.onnx.model import dimensions_of, dtype_from_onnx
from pipeline._frontends.onnx.sequences import Part
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import RangeError, describe, is_ranged, least, size_text

# A tensor, a sequence of them, or an optional that is absent.
Value = Tensor | list[Part] | None
# Returns the node's only output, or a tuple of its first outputs.
Lowering = Callable[["Node"], Value | tuple[Value, ...]]


class RunSubgraph(Protocol):
    """Builds what these outputs need. In a trial, the first error is raised and none is listed."""

    def __call__(
        self,
        graph: onnx.GraphProto,
        inputs: Mapping[str, Value],
        outputs: Sequence[str],
        *,
        is_trial: bool = False,
    ) -> list[Value]: ...


@dataclass(frozen=True)
class Node(Operands):
    op_type: str
    opset: int
    input_names: Sequence[str]
    output_names: Sequence[str]
    inputs: Sequence[Value]
    attributes: Mapping[str, Any]
    # What ONNX's own inference says of the outputs, by name. It knows only the standard ops.
    inferred: Mapping[str, onnx.TypeProto]
    # The types that the main graph gives its inputs, outputs and other values, by name.
    declared: Mapping[str, onnx.TypeProto]
    run_subgraph: RunSubgraph

    def optional(self, position: int) -> Tensor | None:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, list):
            raise ModelError(f"its input {position} is a sequence, not a tensor")
        return value

    def input_name(self, position: int) -> str:
        return self.input_names[position]

    def tensors(self, start: int = 0) -> list[Tensor]:
        return [self[position] for position in range(start, len(self.inputs))]

    def sequence(self, position: int) -> list[Part]:
        value = self.inputs[position]
        if not isinstance(value, list):
            raise ModelError(f"its input {position} is not a sequence")
        return value

    def get(self, name: str, default: Any = None, *, operand: int | None = None) -> Any:
        """An attribute. Later opsets made many of them a constant operand, whose position is `operand`."""
        if operand is not None and self.optional(operand) is not None:
            return self.known(operand).tolist()
        return self.attributes.get(name, default)

    def require(self, name: str, *, operand: int | None = None) -> Any:
        value = self.get(name, operand=operand)
        if value is None:
            raise ModelError(f"it lacks '{name}'")
        return value

    def count(self, name: str, default: int | None = None) -> int:
        """An attribute that must be positive."""
        value: int = self.require(name) if default is None else self.get(name, default)
        if value < 1:
            raise ModelError(f"its '{name}' must be positive, not {value}")
        return value

    def choice(self, name: str, *options: str) -> str:
        """An attribute that must be one of the options, the first of which is its default."""
        value: str = self.get(name) or options[0]
        if value not in options:
            raise CompileError(f"the {name} '{value}' is not supported, only {', '.join(options)}")
        return value

    def declared_size(self, name: str, axis: int) -> int | str | None:
        """The size, or the name of one, that the model gives to an axis of one of its values."""
        sizes = (dimensions_of(self.declared.get(name)) or [])[axis:]
        return sizes[0] if sizes and sizes[0] not in (0, ANONYMOUS) else None

    def refuse(self, *attributes: str, **operands: int) -> None:
        """Refuses the node if it sets one of these attributes, or has one of these operands."""
        present = [name for name in attributes if self.get(name)]
        present += [name for name, position in operands.items() if self.optional(position) is not None]
        if present:
            raise CompileError(f"'{present[0]}' is not supported")

    def wants(self, output: int) -> bool:
        return output < len(self.output_names) and bool(self.output_names[output])

    @property
    def shape(self) -> Shape:
        """The inferred shape of the first output."""
        ranged = ranged_sizes(self.inputs)
        shape = static_shape(self.inferred.get(self.output_names[0]), ranged)
        if shape is None and ranged:
            raise RangeError(f"it cannot take a range of sizes, and {describe(next(iter(ranged.values())))}")
        if shape is None:
            raise ModelError("the shape of its result cannot be inferred")
        return shape

    @property
    def dtype(self) -> DType:
        """The inferred type of the first output."""
        return dtype_from_onnx(self.inferred[self.output_names[0]].tensor_type.elem_type)


def ranged_sizes(values: Sequence[Value]) -> dict[str, int]:
    """The sizes with ranges in these shapes, by their text, which is their `dim_param` in inference."""
    shapes = [value.shape for value in values if isinstance(value, Tensor)]
    return {size_text(size): size for shape in shapes for size in shape if is_ranged([size])}


def static_shape(type_: onnx.TypeProto | None, named: Mapping[str, int] | None = None) -> Shape | None:
    if (dimensions := dimensions_of(type_)) is None:
        return None
    sizes = tuple(size if isinstance(size, int) else (named or {}).get(size, -1) for size in dimensions)
    return sizes if all(least(size) >= 0 for size in sizes) else None
