"""The structure of a graph: its nodes' names, what they read, and the order in which they run."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from pipeline._frontends.common.problems import MalformedError
from pipeline._frontends.onnx.model import domain_of


def qualified(proto: onnx.NodeProto) -> str:
    return f"{proto.domain}.{proto.op_type}" if domain_of(proto) else proto.op_type


def label(proto: onnx.NodeProto) -> str:
    return proto.name or next(filter(None, proto.output))


def subgraphs(proto: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in proto.attribute if attribute.HasField("g")]


def output_names(graph: onnx.GraphProto) -> list[str]:
    return [output.name for output in graph.output]


def needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in topological order. Not every exporter sorts them."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = [producers[name] for name in reads(nodes[index]) if name in producers]
            pending += needs[index]
    if all(source < index for index, sources in needs.items() for source in sources):
        return [nodes[index] for index in sorted(needs)]
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise MalformedError(f"the graph has a cycle through {label(nodes[error.args[1][0]])}") from None


def reads(proto: onnx.NodeProto) -> list[str]:
    return [*proto.input, *(name for graph in subgraphs(proto) for name in _captures(graph))]


def inputs_read(graph: onnx.GraphProto, outputs: Sequence[str]) -> set[str]:
    """The graph's inputs from which these values are computed."""
    read = {*outputs, *(name for node in needed(graph.node, outputs) for name in reads(node))}
    return read & {port.name for port in graph.input}


def origin_of(graph: onnx.GraphProto, name: str) -> str:
    """The value that this one is, through any `Identity`."""
    for node in reversed(needed(graph.node, [name])):
        if qualified(node) == "Identity" and name in node.output:
            name = next(iter(node.input), "")
    return name


def _captures(graph: onnx.GraphProto) -> list[str]:
    """The outer values that a subgraph reads. Its own names shadow those, as in a merged decoder."""
    own = {value.name for value in (*graph.input, *graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    used = (*(name for node in graph.node for name in reads(node)), *output_names(graph))
    return [name for name in used if name not in own]
