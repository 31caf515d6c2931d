"""Decomposes each distinct call once. Tracing takes milliseconds for an op, and layers repeat the same ops.

One small program holds a sample of each call. PyTorch decomposes that, and the result is copied into place.
This takes a program in which no call depends on more than its arguments' types: one that is static, and
changes nothing in place.
"""

import copy
import operator
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram, ExportGraphSignature, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.fx import Graph, Node, map_arg
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from pipeline._frontends.pytorch.assertions import is_number_assertion
from pipeline._frontends.pytorch.nodes import ORIGINAL, PLACE, aten, inputs_of, op_name
from pipeline._frontends.pytorch.state import stored_tensors

_INNER_TENSOR = "export.access_subclass_inner_tensor"
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def decompose_repeats(
    program: ExportedProgram, decompose: Callable[[ExportedProgram], ExportedProgram]
) -> ExportedProgram | None:
    """None for a program that has to be traced whole, or that repeats too little."""
    calls = [node for node in program.graph.nodes if _is_computed(node)]
    if not all(map(_stands_alone, calls)) or not _only_weights_are_classes(program):
        return None
    keys = {node: _key(node) for node in calls}
    samples = {key: node for node, key in reversed(keys.items())}
    if not calls or 2 * len(samples) > len(calls):
        return None
    decomposed = decompose(_sample_program(program, list(samples.values())))
    if decomposed.graph_signature.input_tokens:
        return None
    if any(op_name(node) == "as_strided" or node.op == "get_attr" for node in decomposed.graph.nodes):
        return None
    return _Assembly(program, decomposed, samples).program(keys)


def _is_computed(node: Node) -> bool:
    is_access = node.target is operator.getitem or op_name(node) == _INNER_TENSOR
    return node.op == "call_function" and not is_access and not is_number_assertion(node)


def _only_weights_are_classes(program: ExportedProgram) -> bool:
    """Whether each tensor subclass is a weight, of which the program only reads the inner tensors."""
    names = program.graph_signature.user_inputs
    wrapped = (node for node in program.graph.nodes if is_traceable_wrapper_subclass(node.meta.get("val")))
    return all(
        (node.name not in names if node.op == "placeholder" else op_name(node) == _INNER_TENSOR)
        and all(op_name(user) == _INNER_TENSOR for user in node.users)
        for node in wrapped
    )


def _stands_alone(node: Node) -> bool:
    values = [source.meta.get("val") for source in _tensor_inputs(node)] + _results(node)
    is_static = all(type(value) is FakeTensor and not value._has_symbolic_sizes_strides for value in values)
    return is_static and all(value.layout == torch.strided for value in values) and _is_pure(node)


def _is_pure(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return not node.target._schema.is_mutable or node.target is aten.detach_.default
    names = [source.target for source in node.all_input_nodes if source.op == "get_attr"]
    bodies = (getattr(node.graph.owning_module, name) for name in names)
    inner = (called for body in bodies for called in body.graph.nodes if _is_computed(called))
    return node.target.__name__ in _WRAPPERS and all(map(_is_pure, inner))


def _tensor_inputs(node: Node) -> list[Node]:
    return [source for source in node.all_input_nodes if source.op != "get_attr"]


def _results(node: Node) -> list[Any]:
    value = node.meta.get("val")
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _key(node: Node) -> Hashable:
    """As text, since 1, 1.0 and True are equal and yet promote differently."""
    inputs = node.all_input_nodes

    def described(source: Node) -> object:
        if source.op == "get_attr":
            return source.name
        value = source.meta["val"]
        return inputs.index(source), value.shape, value.stride(), value.dtype

    return node.target, repr(map_arg((node.args, node.kwargs), described))


def _sample_program(program: ExportedProgram, samples: list[Node]) -> ExportedProgram:
    """Each call has inputs of its own, and all its results are outputs."""
    graph, outputs = Graph(), []
    inputs = {
        (node, source): graph.placeholder(f"x{n}_{m}")
        for n, node in enumerate(samples)
        for m, source in enumerate(_tensor_inputs(node))
    }
    with detect_fake_mode([_results(node) for node in samples]):
        for (_, source), new in inputs.items():
            value = source.meta["val"]
            new.meta["val"] = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)
    for node in samples:
        given = {
            source: graph.node_copy(source) if source.op == "get_attr" else inputs[node, source]
            for source in node.all_input_nodes
        }
        call = graph.node_copy(node, given.__getitem__)
        if call.target is aten.detach_.default:
            call.target = aten.detach.default
        if isinstance(node.meta.get("val"), torch.Tensor):
            outputs.append(call)
            continue
        for position, value in enumerate(_results(node)):
            outputs.append(graph.call_function(operator.getitem, (call, position)))
            outputs[-1].meta = call.meta | {"val": value}
    graph.output(tuple(outputs))
    signature = ExportGraphSignature(
        [InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None) for node in inputs.values()],
        [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None) for node in outputs],
    )
    trees = pytree.tree_structure(((0,) * len(inputs), {})), pytree.tree_structure((0,) * len(outputs))
    entry = ModuleCallEntry("", ModuleCallSignature([], [], *trees))
    return ExportedProgram(
        program.graph_module, graph, signature, {}, {}, [entry], verifiers=program.verifiers
    )


class _Assembly:
    """The program, with the decomposition of its sample in the place of each call."""

    def __init__(
        self, original: ExportedProgram, decomposed: ExportedProgram, samples: dict[Hashable, Node]
    ) -> None:
        self._original, self._graph = original, Graph()
        self._specs = list(original.graph_signature.input_specs)
        self._stored, self._added = stored_tensors(original), dict[str, torch.Tensor]()
        placeholders = inputs_of(original)
        self._values: dict[Node, Any] = {node: self._graph.node_copy(node) for node in placeholders}
        self._weights = {node: spec.target for node, spec in placeholders.items()}
        for node in original.graph.nodes:
            if op_name(node) == _INNER_TENSOR:
                self._add_inner_tensor(node)
        # A decomposition may bring constants of its own.
        self._constants, given = {}, []
        for node, spec in inputs_of(decomposed).items():
            if spec.kind == InputKind.USER_INPUT:
                given.append(node)
            else:
                tensor = decomposed.constants[spec.target]
                self._constants[node] = self._add_constant(f"decomposed.{spec.target}", tensor, node)
        inputs, outputs = iter(given), iter(decomposed.graph.output_node().args[0])
        self._templates = {
            key: ([next(inputs) for _ in _tensor_inputs(node)], [next(outputs) for _ in _results(node)])
            for key, node in samples.items()
        }
        # Each assertion, and the samples' inputs that it follows from.
        self._assertions = {
            node: {read for step in _needed_for([node]) for read in step.all_input_nodes if read in given}
            for node in decomposed.graph.find_nodes(op="call_function", target=aten._assert_async.msg)
        }

    def program(self, keys: dict[Node, Hashable]) -> ExportedProgram:
        original, values = self._original, self._values
        for node in original.graph.nodes:
            if node in keys:
                values[node] = self._copy(node, *self._templates[keys[node]])
            elif node.target is operator.getitem:
                values[node] = values[node.args[0]][node.args[1]]
        self._graph.node_copy(original.graph.output_node(), values.__getitem__)
        program = copy.copy(original)
        program._graph_module = _LazyGraphModule(torch.nn.Module(), self._graph)
        program._graph_signature = replace(original.graph_signature, input_specs=self._specs)
        # Their parts are constants now.
        plain = {
            name: torch.empty(0)
            for name, weight in original.state_dict.items()
            if is_traceable_wrapper_subclass(weight)
        }
        program._state_dict = original.state_dict | plain
        program._constants = original.constants | self._added
        return program

    def _add_inner_tensor(self, node: Node) -> None:
        """A quantized weight is a class that holds codes and scales."""
        whole, part = self._weights[node.args[0]], node.args[1]
        name = self._weights[node] = f"{whole}.{part}"
        self._values[node] = self._add_constant(name, getattr(self._stored[whole], part), node)

    def _add_constant(self, name: str, tensor: torch.Tensor, like: Node) -> Node:
        self._stored[name] = self._added[name] = tensor
        node = self._graph.placeholder(f"constant_{len(self._specs)}")
        node.meta["val"] = like.meta["val"]
        self._specs.append(InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), name))
        return node

    def _copy(self, call: Node, inputs: list[Node], outputs: list[Node]) -> Any:
        copies = self._constants | {
            placeholder: self._values[source]
            for placeholder, source in zip(inputs, _tensor_inputs(call), strict=True)
        }
        is_op = isinstance(call.target, torch._ops.OpOverload)
        assertions = [node for node, sources in self._assertions.items() if sources.issubset(inputs)]
        for node in sorted(_needed_for(outputs + assertions)):
            copies[node] = new = self._graph.node_copy(node, copies.__getitem__)
            new.meta = {key: node.meta[key] for key in ("val", ORIGINAL) if key in node.meta} | {
                field: value for field, value in (call if is_op else node).meta.items() if field in PLACE
            }
        results = [copies[output] for output in outputs]
        return results[0] if isinstance(call.meta.get("val"), torch.Tensor) else results


def _needed_for(outputs: list[Node]) -> set[Node]:
    found, pending = set(), list(outputs)
    while pending:
        if (node := pending.pop()) not in found and node.op != "placeholder":
            found.add(node)
            pending += node.all_input_nodes
    return found
