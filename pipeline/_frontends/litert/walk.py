"""The walk over a subgraph's operators, and into the subgraphs that they run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from torch_mlir import ir

from pipeline._frontends.common.problems import MalformedError, Problems, UnknownValueError
from pipeline._frontends.litert.control import CONTROLS, Call, only_tensors
from pipeline._frontends.litert.file import LiteRTModel, Operator, Subgraph
from pipeline._frontends.litert.lists import as_set_item
from pipeline._frontends.litert.lowering import lower, lowering_for
from pipeline._frontends.litert.node import Node
from pipeline._frontends.litert.unknown import as_claimed, reason_for
from pipeline._frontends.litert.variables import Value, handle_name, operator_usage, tensor_name
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline._units import format_type
from pipeline_errors import CompileError, ModelError, PipelineError
from pipeline_ir import build

# By tensor. None stands for a result of an operator that was refused.
_Values = dict[int, Value | None]
# The walk knows these itself.
_OF_VARIABLES = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")


class Walker:
    """Builds one entry point. It goes on past an operator that is refused, to find the others."""

    def __init__(self, model: LiteRTModel) -> None:
        self._model, self._problems = model, Problems()
        # What each holds at the point that the walk has reached.
        self.variables: dict[str, Tensor] = {}

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Ends in one error for all that was refused, if anything was."""
        with suppress(UnknownValueError):
            yield
        if self._problems:
            raise self._problems.as_error()

    def ops_in(self, index: int) -> list[str]:
        return [operator.op for operator in self._model.subgraph(index).operators]

    def run(
        self, graph: Subgraph, inputs: Mapping[int, Value], outputs: Sequence[int], *, is_pure: bool = False
    ) -> list[Value]:
        """Builds what these outputs need and, unless `is_pure`, what assigns variables."""

        def has_effects(operator: Operator) -> bool:
            overwrites = any(map(graph.tensors.is_variable, (*operator.inputs, *operator.outputs)))
            return not is_pure and (overwrites or bool(operator.callees) or operator.op == "ASSIGN_VARIABLE")

        values: _Values = dict(inputs)
        operators = [as_set_item(graph, own) or as_claimed(own) or own for own in graph.operators]
        for operator in replace(graph, operators=operators).needed(outputs, has_effects):
            variables = dict(self.variables)
            try:
                with ir.Location.name(_label(graph, operator)):
                    results: Sequence[Value | None] = self._run_operator(graph, operator, values)
                    self._assign_overwritten(graph, dict(zip(operator.outputs, results, strict=True)))
            except (PipelineError, UnknownValueError) as error:
                self._record(error, graph, operator)
                # Those from inside a loop or a branch are gone with it.
                self.variables = variables
                results = _placeholders(graph, operator, values)
            values.update(zip(operator.outputs, results, strict=True))
        return [self._look_up(graph, index, values) for index in outputs]

    def _run_operator(self, graph: Subgraph, operator: Operator, values: _Values) -> Sequence[Value]:
        operands = [None if index < 0 else self._look_up(graph, index, values) for index in operator.inputs]
        given = [x for x in operands if x is not None]
        if _is_lowered(operator):
            tensors = iter(only_tensors(given))
            node = self._node(graph, operator, [None if x is None else next(tensors) for x in operands])
            results: Sequence[Value] = lower(node)
            self._assign_overwritten(graph, {operator.inputs[n]: x for n, x in node.updates.items()})
        elif operator.op in CONTROLS:
            written = list(operator_usage(self._model, graph, operator, values).written)
            subgraphs = list(map(self._model.subgraph, operator.callees))
            results = CONTROLS[operator.op](Call(self, _label(graph, operator), subgraphs, given, written))
        else:
            results = self._use_variable(operator, given)
        if len(results) != len(operator.outputs):
            raise ModelError(f"it gives {len(results)} outputs, but the file has {len(operator.outputs)}")
        return results

    def _node(self, graph: Subgraph, operator: Operator, operands: Sequence[Tensor | None]) -> Node:
        port = graph.tensors.port
        inputs = [None if index < 0 else port(index) for index in operator.inputs]
        others = [*map(port, operator.outputs)], [*map(port, operator.intermediates)]
        return Node(operator.op, operator.version, operator.options, inputs, *others, operands, self)

    def _use_variable(self, operator: Operator, operands: Sequence[Value]) -> list[Value]:
        match operator.op, operands:
            case "CALL_ONCE", _:
                # Its subgraph has given the variables their first values.
                return []
            case "VAR_HANDLE", _:
                return [handle_name(operator)]
            case "READ_VARIABLE", [str() as name] if name in self.variables:
                return [self.variables[name]]
            case "ASSIGN_VARIABLE", [str() as name, Tensor() as x]:
                self._assign(name, x)
                return []
        raise MalformedError("it has no variable")

    def _assign_overwritten(self, graph: Subgraph, values: Mapping[int, Value | None]) -> None:
        for index, x in values.items():
            if (name := tensor_name(graph, index)) and isinstance(x, Tensor):
                self._assign(name, x)

    def _assign(self, name: str, x: Tensor) -> None:
        old = self.variables.get(name, x)
        if (old.dtype, old.shape) != (x.dtype, x.shape):
            types = (format_type(value.dtype.name, value.shape) for value in (old, x))
            raise CompileError("the variable {} is {}, and cannot become {}".format(name, *types))
        self.variables[name] = x

    def _look_up(self, graph: Subgraph, index: int, values: _Values) -> Value:
        if (name := tensor_name(graph, index)) in self.variables:
            return self.variables[name]
        if index not in values:
            if (array := graph.tensors.contents(index)) is None:
                raise MalformedError(
                    f"'{graph.tensors.name(index)}' is read before anything gives it a value"
                )
            values[index] = constant(array).named(graph.tensors.name(index))
        if (value := values[index]) is None:
            raise UnknownValueError
        return value

    def _record(self, error: Exception, graph: Subgraph, operator: Operator) -> None:
        place = f"{_label(graph, operator)} ({operator.op})"
        if isinstance(error, CompileError):
            names = [
                graph.tensors.name(index) for index in (*operator.inputs, *operator.outputs) if index >= 0
            ]
            self._problems.add(operator.op, names, place, reason_for(operator, error))
        elif not self._problems:
            raise type(error)(f"{place}: {error}") from error.__cause__
        else:
            self._check_names(graph, operator)

    def _check_names(self, graph: Subgraph, operator: Operator) -> None:
        """Reports the unsupported ops in an operator whose operands are not known, and in its subgraphs."""
        for callee in map(self._model.subgraph, operator.callees):
            for inner in callee.operators:
                self._check_names(callee, inner)
        try:
            if _is_lowered(operator):
                lowering_for(self._node(graph, operator, ()))
        except CompileError as error:
            self._record(error, graph, operator)


def _is_lowered(operator: Operator) -> bool:
    return operator.is_custom or operator.op not in (*CONTROLS, *_OF_VARIABLES)


def _label(graph: Subgraph, operator: Operator) -> str:
    return graph.tensors.name(operator.outputs[0]) if operator.outputs else operator.op.lower()


def _placeholders(graph: Subgraph, operator: Operator, values: _Values) -> list[Value | None]:
    """Tensors of the types that a refused operator would give, where the file declares those in full."""
    results: list[Value | None] = [None] * len(operator.outputs)
    # What follows may have needed a constant.
    if any(isinstance(x := values.get(index), Tensor) and x.known is None for index in operator.inputs):
        with suppress(PipelineError):
            for position, port in enumerate(map(graph.tensors.port, operator.outputs)):
                if port.shape and len(shape := [size for size in port.shape if size]) == len(port.shape):
                    results[position] = Tensor(build.empty(shape, port.dtype), port.dtype)
    return results
