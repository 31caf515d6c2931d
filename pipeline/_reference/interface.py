"""How the arguments and results of a function divide into inputs, outputs and state."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch_mlir import ir

from pipeline._artifact.dtypes import numpy_dtype
from pipeline._artifact.formulas import Sized, at_sizes
from pipeline._artifact.manifest import Change, EntryPoint, Span, TensorInfo
from pipeline._reference.arrays import ArrayType
from pipeline._sizing import Formulas
from pipeline_ir import ranges, signature
from pipeline_ir.attributes import (
    BRANCH,
    CHANGES,
    CODES,
    DTYPE,
    INITIAL,
    MEASURES,
    NAME,
    SIZES,
    SPECIALIZES,
    STATE,
)
from pipeline_ir.constants import read_attribute
from pipeline_ir.dtypes import Array
from pipeline_ir.traversal import symbol_name

_Attributes = Mapping[str, ir.Attribute]
_NOWHERE = Span(0, 0, 0)


@dataclass(frozen=True)
class Interface:
    entry: EntryPoint
    initial_state: dict[str, Array]
    # For each argument but the sizes, and each result, the name of the state that it is, or None.
    argument_states: list[str | None]
    result_states: list[str | None]
    # Which results are the outputs, and then the next values of the inputs that change.
    produced: list[int]
    # The entry point that this function replaces at certain sizes, if there is one.
    specializes: str
    # By slot, the position of each result that is a measured size.
    measured: dict[int, int]

    def sized(self, inputs: Sequence[Array], results: Sequence[Array]) -> Sized:
        measured = {slot: int(results[at]) for slot, at in self.measured.items()}
        return at_sizes(self.entry, [array.shape for array in inputs], measured=measured)

    def size_words(self, inputs: Sequence[Array]) -> list[int]:
        """The tensor of sizes, before any is measured."""
        return at_sizes(replace(self.entry, outputs=()), [array.shape for array in inputs]).words

    def arguments(self, inputs: Sequence[Array], state: Mapping[str, Array]) -> list[Array]:
        remaining, words = map(_with_padding, inputs, self.entry.inputs), self.size_words(inputs)
        arguments = [next(remaining) if name is None else state[name] for name in self.argument_states]
        return [*arguments, np.array(words, np.int32)] if words else arguments

    def split(
        self, inputs: Sequence[Array], results: Sequence[Array]
    ) -> tuple[list[Array], dict[str, Array]]:
        """The outputs of a call and the next state, in the caller's types and without padding."""
        pairs = zip(self.result_states, results, strict=True)
        state = {
            name: array.view(self.initial_state[name].dtype) for name, array in pairs if name is not None
        }
        return self._valid_parts(inputs, results)[: len(self.entry.outputs)], state

    def changed(self, inputs: Sequence[Array], results: Sequence[Array]) -> dict[str, Array]:
        """The next value of each input that the call changes, by its name."""
        names = [self.entry.inputs[change.input].name for change in self.entry.changes]
        return dict(zip(names, self._valid_parts(inputs, results)[len(self.entry.outputs) :], strict=True))

    def _valid_parts(self, inputs: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        return [
            results[at]
            .reshape(-1)[: math.prod(tensor.shape)]
            .view(numpy_dtype(tensor.dtype))
            .reshape(tensor.shape)
            for at, tensor in zip(self.produced, self.sized(inputs, results).entry.produced, strict=True)
        ]


def _with_padding(array: Array, tensor: TensorInfo) -> Array:
    """A device's padding may hold anything, so this pads with NaN or -1, which show if they are used."""
    if array.shape == tensor.shape:
        return array
    whole = np.full(math.prod(tensor.shape), np.nan if "float" in tensor.dtype else -1).astype(array.dtype)
    whole[: array.size] = array.reshape(-1)
    return whole.reshape(tensor.shape)


def read_interfaces(module: ir.Module) -> dict[str, Interface]:
    """By function name. A function that is only a branch of an entry point has none."""
    return {
        symbol_name(function): _interface(function)
        for function in signature.entry_points(module)
        if not SPECIALIZES.is_on(function) or not BRANCH.is_on(function)
    }


def _interface(function: ir.Operation) -> Interface:
    types, symbols = function.attributes["function_type"].value, ranges.symbols_in(function)
    pairs = zip(types.inputs, signature.argument_attributes(function), strict=True)
    arguments = [pair for pair in pairs if not SIZES.is_on(pair[1])]
    results = list(zip(types.results, signature.result_attributes(function), strict=True))
    inputs = [argument for argument in arguments if STATE.get(argument[1]) is None]
    outputs = [
        at for at, (_, x) in enumerate(results) if not any(y.is_on(x) for y in (STATE, CHANGES, MEASURES))
    ]
    changes = sorted((CHANGES.of(x), at) for at, (_, x) in enumerate(results) if CHANGES.is_on(x))
    formulas = Formulas([ranges.valid_shape(*argument, symbols) for argument in inputs], symbols)

    def tensors(values: Sequence[tuple[ir.Type, _Attributes]]) -> tuple[TensorInfo, ...]:
        fixed = (_tensor(*value, default_name=f"arr_{position}") for position, value in enumerate(values))
        shapes = (ranges.valid_shape(*value, symbols) for value in values)
        return tuple(
            replace(
                formulas.tensor(tensor.name, shape, tensor.dtype, tensor.span),
                scale=tensor.scale,
                zero_point=tensor.zero_point,
            )
            for tensor, shape in zip(fixed, shapes, strict=True)
        )

    entry = EntryPoint(
        symbol_name(function),
        tensors(inputs),
        tensors([results[at] for at in outputs]),
        dispatches=(),
        sizes=formulas.words(_NOWHERE),
        conditions=formulas.conditions(ranges.conditions_of(function)),
        formulas=formulas.all(),
        changes=tuple(Change(position, _NOWHERE) for position, _ in changes),
    )
    return Interface(
        entry,
        {name: _initial(*argument) for argument in arguments if (name := STATE.get(argument[1])) is not None},
        [STATE.get(attributes) for _, attributes in arguments],
        [STATE.get(attributes) for _, attributes in results],
        [*outputs, *(at for _, at in changes)],
        SPECIALIZES.get(function) or "",
        {MEASURES.of(x): at for at, (_, x) in enumerate(results) if MEASURES.is_on(x)},
    )


def _tensor(type: ir.Type, attributes: _Attributes, default_name: str = "") -> TensorInfo:
    array = ArrayType.of(type)
    name = NAME.of(attributes) if NAME.is_on(attributes) else default_name
    dtype = DTYPE.get(attributes) or array.dtype.name
    return TensorInfo(name, array.shape, dtype, _NOWHERE, (), *CODES.get(attributes) or ())


def _initial(type: ir.Type, attributes: _Attributes) -> Array:
    tensor = _tensor(type, attributes)
    if INITIAL.is_on(attributes):
        return np.array(read_attribute(INITIAL.of(attributes))).view(numpy_dtype(tensor.dtype))
    return np.zeros(tensor.shape, numpy_dtype(tensor.dtype))
