"""A model in which some tensors can be read, replaced or disturbed."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from pipeline._driver.quantizing.runner import Runner
from pipeline._runtime.base_model import as_list
from pipeline_ir import build
from pipeline_ir.dtypes import Array
from pipeline_ir.editing import retype
from pipeline_ir.quantization import is_quantized
from pipeline_ir.ranges import add_argument
from pipeline_ir.signature import add_results, entry_points
from pipeline_ir.values import shape_of


class Reading(NamedTuple):
    outputs: list[Array]
    # What the model computed at each probe, before any change.
    values: list[Array]


class ProbedModel:
    """Its one entry point gets an f32 input and output for each value. That is done in place."""

    def __init__(
        self, module: ir.Module, values: Sequence[ir.Value], runner: Runner, stack: ExitStack
    ) -> None:
        self._zeros = [np.zeros(shape_of(value), np.float32) for value in values]
        with module.context, ir.Location.unknown():
            _add_probes(entry_points(module)[0], values)
        self._model = stack.enter_context(runner.load(module))

    def disturbed(self, inputs: Sequence[Array], offsets: Mapping[int, Array]) -> Reading:
        """Adds to the values at some positions."""
        given = [offsets.get(position, zeros) for position, zeros in enumerate(self._zeros)]
        return self._call(inputs, given, replaces=False)

    def forced(self, inputs: Sequence[Array], values: Sequence[Array]) -> Reading:
        """Each value's users read the given one instead."""
        return self._call(inputs, values, replaces=True)

    def _call(self, inputs: Sequence[Array], given: Sequence[Array], *, replaces: bool) -> Reading:
        self._model.reset()
        results = as_list(self._model(*map(np.array, inputs), np.array(replaces), *given))
        return Reading(results[: -len(given)], results[-len(given) :])


def _add_probes(function: ir.Operation, values: Sequence[ir.Value]) -> None:
    replaces = add_argument(function, build.tensor_type((), "i1"), {})
    given = [add_argument(function, build.tensor_type(shape_of(value), "f32"), {}) for value in values]
    add_results(function, [(_probe(*pair, replaces), {}) for pair in zip(values, given, strict=True)])


def _probe(value: ir.Value, given: ir.Value, replaces: ir.Value) -> ir.Value:
    """Gives the value in f32. Its users now read `given`, or the sum of the two."""

    def mix(own: ir.Value, other: ir.Value, is_replaced: ir.Value) -> ir.Value:
        return build.apply("arith.select", is_replaced, other, build.apply("arith.addf", own, other))

    def override(value: ir.Value, type_: ir.Type) -> ir.Value:
        real = value
        if is_quantized(type_):
            expressed = build.tensor_type(shape_of(value), type_.element_type.expressed_type)
            real = build.create("quant.dcast", expressed, [value])
        computed.append(own := _converted(real, build.as_type("f32")))
        mixed = _converted(build.elementwise([own, given, replaces], "f32", mix), real.type.element_type)
        return build.create("quant.qcast", type_, [mixed]) if is_quantized(type_) else mixed

    computed: list[ir.Value] = []
    retype(value, value.type, override)
    return computed[0]


def _converted(value: ir.Value, element: ir.Type) -> ir.Value:
    if value.type.element_type == element:
        return value
    return build.elementwise([value], element, lambda number: build.convert(number, element))
