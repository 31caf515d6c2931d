"""The walk over a graph's nodes, into its functions and subgraphs."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
from torch_mlir import ir

from pipeline._frontends.emit.tensor import Tensor, check_size, constant
from pipeline._frontends.onnx.folding import ONLY_FOLDED, can_fold, fold
from pipeline._frontends.onnx.halves import lower_in_f32
from pipeline._frontends.onnx.microsoft import check_signature
from pipeline._frontends.onnx.model import Model, domain_of, read_opsets
from pipeline._frontends.onnx.node import Node, RunTimeOperandError, Value, static_shape
from pipeline._frontends.onnx.ops import LOWERINGS
from pipeline._frontends.onnx.schema import Inference, find_function, find_schema
from pipeline._frontends.onnx.size_arithmetic import fold_sizes
from pipeline_errors import CompileError, ModelError, PipelineError

_DEEPEST_NESTING = 50


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Value]
    opsets: Mapping[str, int]
    # The attributes of the call, inside a function.
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    depth: int = 0
    # Inside the standard's definition of an op, whose nodes mean nothing to the user.
    is_expansion: bool = False


class Walker:
    def __init__(self, model: Model) -> None:
        self._model, self._inference = model, Inference()
        self._functions = {(each.domain, each.name, each.overload): each for each in model.proto.functions}
        graph = model.proto.graph
        self._declared = {each.name: each.type for each in (*graph.value_info, *graph.input, *graph.output)}

    def run_main(self, inputs: Mapping[str, Tensor]) -> list[Value]:
        graph, scope = self._model.proto.graph, _Scope(ChainMap(), self._model.opsets)
        nodes = _needed(graph.node, [each.name for each in graph.output])
        if unknown := sorted({_qualified(each) for each in nodes if not self._is_supported(each)}):
            first = next(each for each in nodes if not self._is_supported(each))
            others = [name for name in unknown if name != _qualified(first)]
            also = f". Nor are {', '.join(others)}" if others else ""
            raise CompileError(f"{_label(first)}: the op {_qualified(first)} is not supported{also}")
        return self._run_graph(graph, inputs, scope)

    def _is_supported(self, proto: onnx.NodeProto) -> bool:
        if _qualified(proto) in LOWERINGS or _qualified(proto) in ONLY_FOLDED or self._local_function(proto):
            return True
        schema = find_schema(proto, self._model.opsets)
        return schema is not None and (schema.has_function or schema.has_context_dependent_function)

    def _local_function(self, proto: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((proto.domain, proto.op_type, proto.overload))

    def _run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Value], outer: _Scope) -> list[Value]:
        if graph.sparse_initializer:
            raise CompileError("sparse initializers are not supported")
        weights = {each.name: constant(self._model.read_tensor(each)) for each in graph.initializer}
        scope = replace(outer, values=outer.values.new_child({**weights, **inputs}))
        return self._run_nodes(graph.node, [each.name for each in graph.output], scope)

    def _run_nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], outer: _Scope
    ) -> list[Value]:
        if outer.depth > _DEEPEST_NESTING:
            raise ModelError("functions are recursive, or nested too deeply")
        scope = replace(outer, depth=outer.depth + 1)
        for proto in _needed(nodes, outputs):
            try:
                with ir.Location.current if scope.is_expansion else ir.Location.name(_label(proto)):
                    results = self._run_node(_bind(proto, scope.arguments), scope)
                if any(proto.output[len(results) :]):
                    raise CompileError(f"its output {len(results)} is not supported")
            except PipelineError as error:
                if scope.is_expansion:
                    raise
                raise type(error)(f"{_label(proto)} ({proto.op_type}): {error}") from None
            scope.values.update(zip(proto.output, results, strict=False))
        return _look_up(outputs, scope)

    def _run_node(self, proto: onnx.NodeProto, scope: _Scope) -> Sequence[Value]:
        inputs = _look_up(proto.input, scope)
        if function := self._local_function(proto):
            return self._call(function, proto, inputs, scope)

        def run_subgraph(graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
            if len(arguments) != len(graph.input):
                raise ModelError(f"its subgraph takes {len(graph.input)} inputs, not {len(arguments)}")
            return self._run_graph(
                graph, dict(zip((each.name for each in graph.input), arguments, strict=True)), scope
            )

        schema, opset = find_schema(proto, scope.opsets), scope.opsets[domain_of(proto)]
        if not schema and _qualified(proto) in LOWERINGS:
            check_signature(proto, inputs)
        inferred = self._inference.infer(schema, proto, inputs, scope.opsets) if schema else {}
        for type_ in inferred.values():
            check_size(static_shape(type_) or ())
        attributes = {each.name: self._read_attribute(each) for each in proto.attribute}
        names = (proto.input, proto.output)
        node = Node(proto.op_type, opset, *names, inputs, attributes, inferred, self._declared, run_subgraph)
        if schema and not domain_of(proto) and can_fold(node):
            return lower_in_f32(node, partial(fold, proto), folds=True)
        if inferred and not domain_of(proto) and (folded := fold_sizes(node)):
            return (folded,)
        if lowering := LOWERINGS.get(_qualified(proto)):
            return lower_in_f32(node, lowering)
        if schema and (function := find_function(schema, proto, inputs, opset)):
            return self._expand(function, proto, inputs, scope)
        raise CompileError(f"the op {_qualified(proto)} is not supported")

    def _expand(
        self, function: onnx.FunctionProto, call: onnx.NodeProto, inputs: Sequence[Value], scope: _Scope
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
        self, function: onnx.FunctionProto, call: onnx.NodeProto, inputs: Sequence[Value], outer: _Scope
    ) -> list[Value]:
        values: dict[str, Value] = dict.fromkeys(function.input) | dict(
            zip(function.input, inputs, strict=False)
        )
        arguments = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
        opsets = {**outer.opsets, **read_opsets(function)}
        scope = replace(outer, values=ChainMap(values), opsets=opsets, arguments=arguments)
        wanted = [name if used else "" for name, used in zip(function.output, call.output, strict=False)]
        return self._run_nodes(function.node, wanted, scope)

    def _read_attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.TENSOR:
            return self._model.read_tensor(value)
        if attribute.type == attribute.STRINGS:
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if attribute.type == attribute.STRING else value


def _qualified(proto: onnx.NodeProto) -> str:
    return f"{proto.domain}.{proto.op_type}" if domain_of(proto) else proto.op_type


def _label(proto: onnx.NodeProto) -> str:
    return proto.name or next(filter(None, proto.output))


def _look_up(names: Iterable[str], scope: _Scope) -> list[Value]:
    for name in names:
        if name and name not in scope.values:
            raise ModelError(f"nothing defines '{name}'")
    return [scope.values[name] if name else None for name in names]


def _bind(proto: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """The node, with the call's attributes in place of its references to them."""
    if not any(each.ref_attr_name for each in proto.attribute):
        return proto
    bound = onnx.helper.make_node(
        proto.op_type, proto.input, proto.output, domain=proto.domain, overload=proto.overload
    )
    for attribute in proto.attribute:
        if source := arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound


def _reads(proto: onnx.NodeProto) -> list[str]:
    return [
        *proto.input,
        *(name for each in proto.attribute if each.HasField("g") for name in _captures(each.g)),
    ]


def _captures(graph: onnx.GraphProto) -> list[str]:
    """A merged decoder's branches define names that the outer graph has too."""
    own = {x.name for x in (*graph.input, *graph.initializer)} | {
        x for each in graph.node for x in each.output
    }
    used = (*(name for each in graph.node for name in _reads(each)), *(each.name for each in graph.output))
    return [name for name in used if name not in own]


def _needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, each after its producers, where not every tool leaves it."""
    producers = {name: index for index, each in enumerate(nodes) for name in each.output if name}
    needs: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = [producers[name] for name in _reads(nodes[index]) if name in producers]
            pending += needs[index]
    if all(needed < index for index, each in needs.items() for needed in each):
        return [nodes[index] for index in sorted(needs)]
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise ModelError(f"the graph has a cycle through {_label(nodes[error.args[1][0]])}") from None
