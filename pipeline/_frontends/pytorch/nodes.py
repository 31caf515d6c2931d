"""Reading and adding the nodes of an FX graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputSpec, OutputSpec
from torch.fx import Graph, Node, map_arg

aten = torch.ops.aten
# Decompositions, by op. One returns NotImplemented for a form that has a lowering.
Decompositions = dict[Any, Callable[..., Any]]
# In the meta of a node that could not be decomposed: why it is refused.
REFUSAL = "pipeline_refusal"
# In the meta of any node: where in the model it came from.
PLACE = ("stack_trace", "nn_module_stack", "custom")
# The one of those that is ours to fill, and which PyTorch copies to the nodes that it decomposes a node into.
TAGS = "custom"
# In the meta of a decomposed node: the op that it is a part of.
ORIGINAL = "original_aten"
# The namespace of the ops that our own traces hold in place of PyTorch's.
OWN_OPS = "pipeline"

_LIBRARY = torch.library.Library(OWN_OPS, "FRAGMENT")


def define_op(schema: str, fake: Callable[..., Any]) -> Any:
    """An op that can only be traced. `fake` makes results of the right shapes and types."""

    def unknown_results(*arguments: Any) -> Any:
        results = fake(*arguments)
        # Of a small constant, PyTorch would take `empty_like` for a constant too.
        for result in [results] if torch.is_tensor(results) else results:
            result.constant = None
        return results

    name = _LIBRARY.define(schema)
    torch.library.register_fake(f"{OWN_OPS}::{name}", unknown_results, lib=_LIBRARY)
    return getattr(getattr(torch.ops, OWN_OPS), name).default


def inputs_of(program: ExportedProgram) -> dict[Node, InputSpec]:
    """Its weights and buffers too."""
    placeholders = program.graph.find_nodes(op="placeholder")
    return dict(zip(placeholders, program.graph_signature.input_specs, strict=True))


def outputs_of(program: ExportedProgram) -> list[tuple[Any, OutputSpec]]:
    return list(zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True))


def graphs_of(program: ExportedProgram) -> list[Graph]:
    return [module.graph for module in program.graph_module.modules() if hasattr(module, "graph")]


def op_name(node: Node) -> str:
    """`add` for every overload of `aten.add`. An op that is not ATen's or ours keeps its namespace."""
    return str(getattr(node.target, "overloadpacket", "")).removeprefix("aten.").removeprefix(f"{OWN_OPS}.")


def arguments_of(node: Node) -> dict[str, Any]:
    """All of an op's arguments, by name and in the order of its schema."""
    defaults = {argument.name: argument.default_value for argument in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def value_of(argument: Any) -> Any:
    """The argument, with what was traced in place of each node."""
    return map_arg(argument, lambda node: node.meta.get("val"))


def is_tensor(argument: Any) -> bool:
    return isinstance(argument, Node) and isinstance(value_of(argument), torch.Tensor)


def storage_of(node: Node) -> int:
    """Zero for anything but a dense tensor."""
    value = node.meta.get("val")
    return value.untyped_storage()._cdata if torch.is_tensor(value) and value.layout == torch.strided else 0


def written_by(node: Node) -> list[Node]:
    """The operands whose elements it changes in place."""
    is_write = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    if not is_write or op_name(node) == "detach_":
        return []
    written: list[Node] = []
    for argument in node.target._schema.arguments:
        if argument.alias_info and argument.alias_info.is_write:
            map_arg(arguments_of(node)[argument.name], written.append)
    return written


@dataclass(frozen=True)
class NodeBuilder:
    """Adds nodes at the graph's insertion point, which report the place of `origin` as theirs."""

    origin: Node

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        new, meta = self.origin.graph.call_function(target, args, kwargs), self.origin.meta
        new.meta = {key: meta[key] for key in PLACE if key in meta}
        new.meta["val"] = target(*value_of(new.args), **value_of(new.kwargs))
        return new

    def cast(self, tensor: Node, dtype: torch.dtype) -> Node:
        return tensor if value_of(tensor).dtype == dtype else self(aten._to_copy.default, tensor, dtype=dtype)

    def require(self, condition: Node, message: str) -> None:
        self(aten._assert_async.msg, condition, message)
