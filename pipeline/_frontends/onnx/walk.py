"""The walk over a graph's nodes, into its functions and subgraphs."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx
from torch_mlir import ir

from pipeline._frontends.common.operands import RunTimeOperandError
from pipeline._frontends.common.problems import MalformedError, Problems, UnknownValueError
from pipeline._frontends.onnx.folding import can_fold, fold
from pipeline._frontends.onnx.graphs import label, needed, output_names, qualified, subgraphs
from pipeline._frontends.onnx.halves import lower_in_f32
from pipeline._frontends.onnx.microsoft import check_signature
from pipeline._frontends.onnx.model import OnnxModel, domain_of, read_opsets
from pipeline._frontends.onnx.node import Node, Value
from pipeline._frontends.onnx.opaque_nodes import (
    leave_opaque,
    named_sizes,
    result_type,
    source_name,
    unsupported,
)
from pipeline._frontends.onnx.ops import LOWERINGS
from pipeline._frontends.onnx.ops.elementwise import check_divisor
from pipeline._frontends.onnx.schema import Inference, find_function, find_schema
from pipeline._frontends.onnx.size_arithmetic import fold_sizes
from pipeline._tensor_ops.kept import keep_or_lower, kept_as, marked
from pipeline._tensor_ops.opaque import is_claimed
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, PipelineError
from pipeline_ir import build
from pipeline_ir.sizes import padded_shape

_DEEPEST_NESTING = 50


class _Unknown:
    """A result of a node that was refused."""


@dataclass(frozen=True)
class _GraphScope:
    values: ChainMap[str, Value | _Unknown]
    opsets: Mapping[str, int]
    # The attributes of the call, inside a function.
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    # The nodes whose function or subgraph this is, from the outermost.
    callers: tuple[str, ...] = ()
    # Inside the standard's definition of an op, whose nodes mean nothing to the user.
    is_expansion: bool = False
    # Where something is only being tried, so that the first error ends it and none is listed.
    is_trial: bool = False
    # The types that the graph or the function gives its values, by name.
    declared: MutableMapping[str, onnx.TypeProto] = field(default_factory=dict)

    def within(self, proto: onnx.NodeProto) -> "_GraphScope":
        if len(self.callers) > _DEEPEST_NESTING:
            raise MalformedError("functions are recursive, or nested too deeply")
        callers = (*self.callers, f"{label(proto)} ({proto.op_type})")
        return _GraphScope(
            self.values, self.opsets, self.arguments, callers, self.is_expansion, self.is_trial, self.declared
        )


class Walker:
    def __init__(self, model: OnnxModel) -> None:
        self._model, self._inference, self._problems = model, Inference(), Problems()
        self._functions = {
            (function.domain, function.name, function.overload): function
            for function in model.proto.functions
        }
        graph = model.proto.graph
        self._declared = _types_in(*graph.value_info, *graph.input, *graph.output)
        self._input_sizes: dict[str, int] = {}

    def run_main(self, inputs: Mapping[str, Tensor]) -> list[Value]:
        graph, scope = self._model.proto.graph, _GraphScope(ChainMap(), self._model.opsets)
        self._input_sizes = named_sizes(list(inputs), list(inputs.values()), self._declared)
        for proto in (proto for proto in graph.node if domain_of(proto) and not any(proto.output)):
            error = unsupported(proto, ": it has no output, and only effects")
            self._problems.add(proto.op_type, (), proto.name or proto.op_type, error)
        with suppress(UnknownValueError):
            results = self._run_graph(scope, graph, inputs, output_names(graph))
        if self._problems:
            raise self._problems.as_error()
        return results

    def _local_function(self, proto: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((proto.domain, proto.op_type, proto.overload))

    def _run_graph(
        self,
        outer: _GraphScope,
        graph: onnx.GraphProto,
        inputs: Mapping[str, Value],
        outputs: Sequence[str],
        *,
        is_trial: bool = False,
    ) -> list[Value]:
        if graph.sparse_initializer:
            raise CompileError("sparse initializers are not supported")
        weights = {
            tensor.name: constant(self._model.read_tensor(tensor)).named(tensor.name)
            for tensor in graph.initializer
        }
        values = outer.values.new_child({**weights, **inputs})
        declared = ChainMap(_types_in(*graph.value_info, *graph.input, *graph.output), outer.declared)
        scope = replace(outer, values=values, declared=declared, is_trial=outer.is_trial or is_trial)
        return self._run_nodes(graph.node, outputs, scope)

    def _run_nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _GraphScope
    ) -> list[Value]:
        """Goes on past a node that is refused, to find the others."""
        for proto in needed(nodes, outputs):
            inner = scope.within(proto)
            results: Sequence[Value | _Unknown]
            try:
                with ir.Location.current if scope.is_expansion else ir.Location.name(label(proto)):
                    results = self._run_node(_bind(proto, scope.arguments), inner)
                if any(proto.output[len(results) :]):
                    raise CompileError(f"its output {len(results)} is not supported")
            except (PipelineError, UnknownValueError) as error:
                if scope.is_expansion:
                    raise
                self._record(error, proto, inner)
                results = self._placeholders(proto, scope)
            scope.values.update(zip(proto.output, results, strict=False))
        return _look_up(outputs, scope)

    def _record(self, error: Exception, proto: onnx.NodeProto, scope: _GraphScope) -> None:
        if isinstance(error, CompileError) and not scope.is_trial:
            self._problems.add(proto.op_type, proto.input, ": ".join(scope.callers), error)
        elif scope.is_trial or not self._problems:
            raise type(error)(f"{scope.callers[-1]}: {error}") from None
        condition = scope.values.get(proto.input[0]) if proto.op_type == "If" and proto.input else None
        if not isinstance(condition, Tensor) or condition.array is None:
            self._check_names(proto, scope, has_run=isinstance(error, CompileError))

    def _check_names(self, proto: onnx.NodeProto, scope: _GraphScope, *, has_run: bool = False) -> None:
        """Reports the unsupported ops in a node that cannot be lowered, and in its subgraphs or function."""
        bodies = [needed(graph.node, output_names(graph)) for graph in subgraphs(proto)]
        if function := self._local_function(proto):
            bodies.append(needed(function.node, function.output))
            scope = replace(scope, opsets={**scope.opsets, **read_opsets(function)})
        elif not has_run and not _has_lowering(proto, scope):
            self._problems.add(proto.op_type, proto.input, ": ".join(scope.callers), unsupported(proto))
        for node in (node for body in bodies for node in body):
            self._check_names(node, scope.within(node))

    def _placeholders(self, proto: onnx.NodeProto, scope: _GraphScope) -> list[Value | _Unknown]:
        """Tensors of the types that a refused node would give, as far as those are known."""
        results: list[Value | _Unknown] = [_Unknown()] * len(proto.output)
        with suppress(PipelineError, UnknownValueError):
            inputs, schema = _look_up(proto.input, scope), find_schema(proto, scope.opsets)
            inferred = self._inference.infer(schema, proto, inputs, scope.opsets) if schema else {}
            sizes = self._sizes_for(proto, inputs, scope)
            for position, name in enumerate(proto.output):
                if type_ := result_type(name, inferred, scope.declared, sizes):
                    shape, dtype = type_
                    results[position] = Tensor(build.empty(padded_shape(shape), dtype), dtype, shape)
        return results

    def _run_node(self, proto: onnx.NodeProto, scope: _GraphScope) -> Sequence[Value]:
        inputs = _look_up(proto.input, scope)
        if (function := self._local_function(proto)) and not is_claimed(source_name(proto)):
            with marked(kept_as(source_name(proto))):
                return self._call(function, proto, inputs, scope)
        schema, opset = find_schema(proto, scope.opsets), scope.opsets[domain_of(proto)]
        if not schema and qualified(proto) in LOWERINGS:
            check_signature(proto, inputs)
        inferred = self._inference.infer(schema, proto, inputs, scope.opsets) if schema else {}
        attributes = {attribute.name: self._read_attribute(attribute) for attribute in proto.attribute}
        names, run_subgraph = (proto.input, proto.output), partial(self._run_graph, scope)
        node = Node(proto.op_type, opset, *names, inputs, attributes, inferred, self._declared, run_subgraph)

        def as_opaque() -> Sequence[Value]:
            return leave_opaque(proto, node, scope.declared, self._sizes_for(proto, inputs, scope))

        def lower() -> Sequence[Value]:
            if function:
                return self._call(function, proto, inputs, scope)
            results = self._lower(proto, node, schema, scope)
            return as_opaque() if results is None else results

        return lower() if scope.is_expansion else keep_or_lower(source_name(proto), lower, as_opaque)

    def _lower(
        self, proto: onnx.NodeProto, node: Node, schema: onnx.defs.OpSchema | None, scope: _GraphScope
    ) -> Sequence[Value] | None:
        """None for an op that we do not know."""
        if qualified(proto) in ("Div", "Mod"):
            check_divisor(node[1])
        if schema and not domain_of(proto) and can_fold(node):
            return lower_in_f32(node, partial(fold, proto), folds=True)
        if node.inferred and not domain_of(proto) and (folded := fold_sizes(node)):
            return (folded,)
        if lowering := LOWERINGS.get(qualified(proto)):
            return lower_in_f32(node, lowering)
        if schema and (function := find_function(schema, proto, node.inputs, node.opset)):
            return self._expand(function, proto, node.inputs, scope)
        return None

    def _sizes_for(
        self, proto: onnx.NodeProto, inputs: Sequence[Value], scope: _GraphScope
    ) -> dict[str, int]:
        """By the names of dimensions: those of the node's inputs, and else of the model's."""
        return self._input_sizes | named_sizes(proto.input, inputs, scope.declared)

    def _expand(
        self, function: onnx.FunctionProto, call: onnx.NodeProto, inputs: Sequence[Value], scope: _GraphScope
    ) -> list[Value]:
        try:
            return self._call(function, call, inputs, replace(scope, is_expansion=True))
        except RunTimeOperandError:
            pairs = zip(call.input, inputs, strict=True)
            names = " or ".join(f"'{name}'" for name, x in pairs if isinstance(x, Tensor) and x.array is None)
            raise RunTimeOperandError(
                f"it takes a size from {names}, which must be known at compile time"
            ) from None

    def _call(
        self, function: onnx.FunctionProto, call: onnx.NodeProto, inputs: Sequence[Value], outer: _GraphScope
    ) -> list[Value]:
        values: dict[str, Value | _Unknown] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs, strict=False))
        arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
        opsets = {**outer.opsets, **read_opsets(function)}
        ports = [
            *zip(function.input, call.input, strict=False),
            *zip(function.output, call.output, strict=False),
        ]
        declared = {own: outer.declared[name] for own, name in ports if name in outer.declared}
        declared |= _types_in(*function.value_info)
        scope = replace(outer, values=ChainMap(values), opsets=opsets, arguments=arguments, declared=declared)
        wanted = [name if used else "" for name, used in zip(function.output, call.output, strict=False)]
        return self._run_nodes(function.node, wanted, scope)

    def _read_attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.TENSOR:
            return self._model.read_tensor(value)
        if attribute.type == attribute.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if attribute.type == attribute.STRING else value


def _has_lowering(proto: onnx.NodeProto, scope: _GraphScope) -> bool:
    if qualified(proto) in LOWERINGS or is_claimed(source_name(proto)):
        return True
    schema = find_schema(proto, scope.opsets)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def _types_in(*values: onnx.ValueInfoProto) -> dict[str, onnx.TypeProto]:
    return {value.name: value.type for value in values}


def _look_up(names: Iterable[str], scope: _GraphScope) -> list[Value]:
    values: list[Value] = []
    for name in names:
        if name and name not in scope.values:
            raise MalformedError(f"nothing defines '{name}'")
        if isinstance(value := scope.values[name] if name else None, _Unknown):
            raise UnknownValueError
        values.append(value)
    return values


def _bind(proto: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """The node, with the call's attributes in place of its references to them."""
    if not any(attribute.ref_attr_name for attribute in proto.attribute):
        return proto
    bound = onnx.helper.make_node(
        proto.op_type, proto.input, proto.output, domain=proto.domain, overload=proto.overload
    )
    for attribute in proto.attribute:
        if source := arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound
