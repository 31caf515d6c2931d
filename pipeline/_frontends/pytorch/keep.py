"""`--keep` for a program. An op is tagged before it is decomposed, and its parts inherit the tag."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from pipeline._frontends.pytorch.archive.saved_calls import SAVED_CALL
from pipeline._frontends.pytorch.locations import called_op
from pipeline._frontends.pytorch.nodes import TAGS, Decompositions, graphs_of
from pipeline._tensor_ops.kept import is_for_plugin, is_keeping, kept_as

_KEPT = "pipeline_kept"


@contextmanager
def tagging_kept_ops(program: ExportedProgram) -> Iterator[None]:
    """The program may be the caller's own, so the tags are taken off again."""
    nodes = [node for graph in graphs_of(program) for node in graph.nodes] if is_keeping() else []
    metas = {node: node.meta for node in nodes}
    for group, node in enumerate(nodes):
        if name := _kept_as(node):
            node.meta = node.meta | {TAGS: node.meta.get(TAGS, {}) | {_KEPT: (name, group)}}
    try:
        yield
    finally:
        for node, meta in metas.items():
            node.meta = meta


def kept_tag(node: Node) -> tuple[str | None, int | None]:
    """The name under which a node is kept, if it is, and a number that the other parts of its op share."""
    own = _kept_as(node)
    return node.meta.get(TAGS, {}).get(_KEPT, (own, None))


def without_plugins_ops(table: Decompositions) -> Decompositions:
    if not is_keeping():
        return table
    return {
        op: body for op, body in table.items() if not is_for_plugin(str(op.overloadpacket), op._overloadname)
    }


def _kept_as(node: Node) -> str | None:
    if (op := node.target) is SAVED_CALL:
        return kept_as(called_op(node))
    return (
        kept_as(str(op.overloadpacket), op._overloadname) if isinstance(op, torch._ops.OpOverload) else None
    )
