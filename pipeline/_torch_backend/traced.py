"""What Dynamo's fake tensors tell of a graph: how each value lies in memory, and whose memory that is."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

# Whether these copy depends on their operand's strides.
_MAY_COPY = ("contiguous", "flatten", "ravel", "reshape", "reshape_as", "to")


def traced_value(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else node


def storage_of(fake: Any) -> int:
    if not torch.is_tensor(fake) or fake.layout != torch.strided:
        return id(fake)
    return int(torch.func.debug_unwrap(fake).untyped_storage()._cdata)


def owner_of(node: Node) -> Node:
    """What a value is a view of. Storage alone would not tell apart arguments that happened to overlap."""
    storage = storage_of(traced_value(node))
    while sources := [
        source for source in node.all_input_nodes if storage in map(storage_of, _leaves(traced_value(source)))
    ]:
        node = next((source for source in sources if traced_value(source) is traced_value(node)), sources[0])
    return node


def memory_order(fake: torch.Tensor) -> list[int]:
    """The axes from the longest stride to the shortest."""
    strides = [
        (stride.node.hint or 0) if isinstance(stride, torch.SymInt) else stride for stride in fake.stride()
    ]
    axes = list(range(fake.dim()))
    return axes if 0 in strides else sorted(axes, key=lambda axis: -strides[axis])


def permuted(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    return tensor if order == sorted(order) else tensor.permute(order)


def prepare_for_export(module: GraphModule) -> None:
    """Export traces contiguous inputs, so a reshape that copies in eager mode would alias. Adds a clone."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.target is torch._C._autograd._get_data_attr:
            # Export cannot follow `.data`, which differs from this only in how writes are counted.
            node.target = torch.detach
        elif _is_copy(node):
            with graph.inserting_after(node):
                copy = graph.call_method("clone")
            node.replace_all_uses_with(copy, propagate_meta=True)
            copy.args = (node,)
    module.recompile()


def _is_copy(node: Node) -> bool:
    is_call = node.op in ("call_method", "call_function")
    return is_call and getattr(node.target, "__name__", node.target) in _MAY_COPY and owner_of(node) is node


def _leaves(fake: Any) -> Sequence[Any]:
    return fake if isinstance(fake, tuple | list) else [fake]
