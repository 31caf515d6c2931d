"""One call of a PyTorch program, an op at a time."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, OutputSpec, TensorArgument
from torch.fx import Interpreter, Node
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch.arrays import to_array, to_tensor
from pipeline._frontends.pytorch.locations import describe_node
from pipeline._frontends.pytorch.state import stored_tensors
from pipeline._tools.verify.framework import Exchange, LayerResult
from pipeline_ir.context import create_context

_CODES = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32)


class TorchLayers:
    """Takes over a program that is fresh from `torch.export`, where every change is still made in place."""

    def __init__(self, program: ExportedProgram) -> None:
        inputs = [
            spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT
        ]
        self.input_names = [argument.name for argument in inputs if isinstance(argument, TensorArgument)]
        varying = {
            node for node in program.graph.find_nodes(op="placeholder") if node.name in self.input_names
        }
        for node in program.graph.nodes:
            if varying.intersection(node.all_input_nodes):
                varying.add(node)
        self._graph = copy.deepcopy(program.graph)
        copies = dict(zip(program.graph.nodes, self._graph.nodes, strict=True))
        results = [node for node in program.graph.nodes if node in varying and _is_layer(node)]
        self._nodes = [copies[node] for node in results]
        # With the layers' results as its outputs.
        self.exposed = _return_instead(program, results)

    def layers(self) -> list[LayerResult]:
        with create_context():
            return list(map(_layer, self._nodes))

    def run(self, inputs: Sequence[Any], exchange: Exchange) -> Any:
        positions = {node: position for position, node in enumerate(self._nodes)}

        class Exchanging(Interpreter):  # type: ignore[misc]
            def run_node(self, node: Node) -> Any:
                result = super().run_node(node)
                if node in positions:
                    values = (self.env[operand] for operand in node.all_input_nodes)
                    operands = (
                        to_array(value)
                        for value in values
                        if type(value) is torch.Tensor and value.is_floating_point()
                    )
                    ours = to_tensor(exchange(positions[node], theirs := to_array(result), operands))
                    # In place, since the result may be a buffer or an input.
                    if to_array(ours).tobytes() != theirs.tobytes():
                        result.copy_(ours)
                return result

        interpreter, stored = (
            Exchanging(self.exposed.graph_module, graph=self._graph),
            stored_tensors(self.exposed),
        )
        interpreter.extra_traceback = False
        given, specs = iter(inputs), self.exposed.graph_signature.input_specs
        arguments = [
            next(given) if spec.kind == InputKind.USER_INPUT else stored[spec.target] for spec in specs
        ]
        return interpreter.run(*arguments, enable_io_processing=False)


def _is_layer(node: Node) -> bool:
    value = node.meta.get("val")
    if node.op != "call_function" or type(value) is not FakeTensor or "empty" in str(node.target):
        return False
    return (value.is_floating_point() or value.dtype in _CODES) and not getattr(node.target, "is_view", False)


def _layer(node: Node) -> LayerResult:
    # One of several results is named by the op that gives them.
    source = node if isinstance(node.target, torch._ops.OperatorBase) else node.all_input_nodes[0]
    if isinstance(source.target, torch._ops.HigherOrderOperator):
        return LayerResult(describe_node(source), "subgraph")
    return LayerResult(describe_node(source), "inexact" if node.meta["val"].is_floating_point() else "exact")


def _return_instead(program: ExportedProgram, results: Sequence[Node]) -> ExportedProgram:
    graph, copies = program.graph, []
    for node in results:
        # A later op may change it in place.
        with graph.inserting_after(node):
            copies.append(graph.call_function(torch.ops.aten.clone.default, (node,)))
        copies[-1].meta = dict(node.meta)
    graph.output_node().args = (tuple(copies),)
    specs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None) for node in copies]
    program.graph_signature.output_specs = specs
    program.module_call_graph[0].signature.out_spec = pytree.tree_structure(tuple(copies))
    program.graph_module.recompile()
    return program
