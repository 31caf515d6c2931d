"""What is left to a plugin: custom ops, ATen ops that have no lowering, and those under `--keep`."""

import json
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from pipeline._frontends.aten import LOWERINGS
from pipeline._frontends.pytorch.archive.saved_calls import SAVED_CALL
from pipeline._frontends.pytorch.arrays import numpy_dtype
from pipeline._frontends.pytorch.locations import describe_node
from pipeline._frontends.pytorch.nodes import ORIGINAL, OWN_OPS, arguments_of, graphs_of, op_name
from pipeline._tensor_ops.kept import is_for_plugin, is_keeping
from pipeline._tensor_ops.opaque import admits, is_claimed
from pipeline_errors import CompileError
from pipeline_ir.opaque import opaque_name

# Functionalization wraps a custom op that changes its operands in this. It gives their new values last.
_FUNCTIONALIZED = torch.ops.higher_order.auto_functionalized
# These have ops that only assert or keep time.
_PYTORCHS_OWN = ("aten", "export", "prims", "profiler", OWN_OPS)


@dataclass(frozen=True)
class SourceCall:
    """A node as the model called it."""

    name: str
    overload: str
    # By name, with nodes for tensors.
    arguments: dict[str, Any]

    @staticmethod
    def of(node: Node) -> "SourceCall | None":
        """None unless it is a call of an op, whose results follow from its operands."""
        if node.target is SAVED_CALL:
            return _saved(*node.args)
        op = node.args[0] if node.target is _FUNCTIONALIZED else node.target
        if not isinstance(op, torch._ops.OpOverload) or op.namespace in (OWN_OPS, "prims"):
            return None
        arguments = arguments_of(node) if op is node.target else _functionalized(op, node)
        draws = torch.Tag.nondeterministic_seeded in op.tags and arguments.get("dropout_p") != 0
        if draws or (op._schema.is_mutable and op is node.target):
            return None
        return SourceCall(str(op.overloadpacket), op._overloadname, arguments)


def _saved(tensors: list[Node], description: str) -> SourceCall:
    call = json.loads(description)

    def argument(saved: Any) -> Any:
        if isinstance(saved, dict):
            return tensors[saved["tensor"]] if "tensor" in saved else getattr(torch, saved["dtype"])
        return list(map(argument, saved)) if isinstance(saved, list) else saved

    arguments = {name: argument(saved) for name, saved in call["arguments"].items()}
    return SourceCall(call["name"], call["overload"], arguments)


def _functionalized(op: Any, node: Node) -> dict[str, Any]:
    declared = op._schema.arguments
    arguments = {x.name: node.kwargs.get(x.name, x.default_value) for x in declared}
    changed = [x.name for x in declared if x.alias_info and x.alias_info.is_write]
    return arguments | {"mutates": [name for name in changed if arguments[name] is not None]}


def is_left_to_plugins(node: Node, *, is_known: bool, is_refused: bool) -> bool:
    """An unknown op may be. So is one that a plugin knows, if it is kept or is refused in this form."""
    if not (is_refused or is_keeping()) or (call := SourceCall.of(node)) is None:
        return False
    if not is_refused:
        return is_for_plugin(call.name, call.overload)
    return is_claimed(call.name) or (not is_known and admits(opaque_name(call.name)))


def ops_with_unknown_parts(graph: Graph) -> set[str]:
    """The overloads that were decomposed into a prim that has no lowering, and may stay opaque."""
    prims = (node for node in graph.nodes if op_name(node).startswith("prims."))
    wholes = {node.meta.get(ORIGINAL): None for node in prims if op_name(node) not in LOWERINGS}
    return {str(op) for op in wholes if op is not None and admits(str(op.overloadpacket))}


def plain_argument(argument: Any) -> Any:
    """Without PyTorch's own classes."""
    if isinstance(argument, torch.dtype):
        return numpy_dtype(argument)
    is_option = isinstance(argument, torch.device | torch.layout | torch.memory_format)
    return str(argument).removeprefix("torch.") if is_option else argument


def refuse_ops_for_effects(program: ExportedProgram) -> None:
    """A custom op that gives nothing and changes no tensor does something else. Decomposing would drop it."""
    for node in (node for graph in graphs_of(program) for node in graph.nodes):
        op = node.target
        is_custom = isinstance(op, torch._ops.OpOverload) and op.namespace not in _PYTORCHS_OWN
        if is_custom and not op._schema.returns and not op._schema.is_mutable:
            raise CompileError(f"{describe_node(node)} is not supported: it has no result, and only effects")
