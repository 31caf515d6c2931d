"""How the arguments and results of a function divide into inputs, outputs and state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline._artifact.dtypes import numpy_dtype
from pipeline._artifact.manifest import EntryPoint, Span, Tensor
from pipeline._reference.arrays import ArrayType
from pipeline_ir import signature
from pipeline_ir.constants import read_attribute
from pipeline_ir.dtypes import Array
from pipeline_ir.traversal import symbol_name

_Attributes = Mapping[str, ir.Attribute]
_NOWHERE = Span(0, 0, 0)


@dataclass(frozen=True)
class Interface:
    entry: EntryPoint
    initial_state: dict[str, Array]
    # For each argument and each result, the name of the state that it is, or None.
    argument_states: list[str | None]
    result_states: list[str | None]

    def arguments(self, inputs: Sequence[Array], state: Mapping[str, Array]) -> list[Array]:
        remaining = iter(inputs)
        return [next(remaining) if name is None else state[name] for name in self.argument_states]

    def split(self, results: Sequence[Array]) -> tuple[list[Array], dict[str, Array]]:
        """The outputs and the next state, in their types at the boundary."""
        pairs = list(zip(self.result_states, results, strict=True))
        outputs = [result for name, result in pairs if name is None]
        dtypes = [numpy_dtype(tensor.dtype) for tensor in self.entry.outputs]
        return [output.view(dtype) for output, dtype in zip(outputs, dtypes, strict=True)], {
            name: result.view(self.initial_state[name].dtype) for name, result in pairs if name is not None
        }


def read_interfaces(module: ir.Module) -> dict[str, Interface]:
    return {symbol_name(function): _interface(function) for function in signature.entry_points(module)}


def _interface(function: ir.Operation) -> Interface:
    types = function.attributes["function_type"].value
    arguments = list(zip(types.inputs, signature.argument_attributes(function), strict=True))
    results = list(zip(types.results, signature.result_attributes(function), strict=True))
    return Interface(
        EntryPoint(symbol_name(function), _tensors(arguments), _tensors(results), dispatches=()),
        {name: _initial(*argument) for argument in arguments if (name := _state(argument[1])) is not None},
        [_state(attributes) for _, attributes in arguments],
        [_state(attributes) for _, attributes in results],
    )


def _state(attributes: _Attributes) -> str | None:
    return attributes[signature.STATE].value if signature.STATE in attributes else None


def _tensors(values: Sequence[tuple[ir.Type, _Attributes]]) -> tuple[Tensor, ...]:
    plain = [value for value in values if _state(value[1]) is None]
    return tuple(_tensor(*value, default_name=f"arr_{position}") for position, value in enumerate(plain))


def _tensor(type: ir.Type, attributes: _Attributes, default_name: str = "") -> Tensor:
    array = ArrayType.of(type)
    name = attributes[signature.NAME].value if signature.NAME in attributes else default_name
    dtype = attributes[signature.DTYPE].value if signature.DTYPE in attributes else array.dtype.name
    return Tensor(name, array.shape, dtype, _NOWHERE)


def _initial(type: ir.Type, attributes: _Attributes) -> Array:
    tensor = _tensor(type, attributes)
    if signature.INITIAL in attributes:
        return np.array(read_attribute(attributes[signature.INITIAL])).view(numpy_dtype(tensor.dtype))
    return np.zeros(tensor.shape, numpy_dtype(tensor.dtype))
