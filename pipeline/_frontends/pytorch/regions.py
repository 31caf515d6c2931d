"""Loops and branches in a graph. A body's nodes stand among the others, in a *region* that a marker opens.

    start = region()                                         total = zero
    total = argument(start, zero)                            for row in x:
    row = argument(start, x, is_row=True)        stands for      total = total + row
    added = add(total, row)
    scan(start, [zero], [x], [total, row], [added], [])

So whatever traces, decomposes or edits a graph sees one list of nodes, and a body can use any tensor from
outside it. A region ends at the op that takes its marker, or at that op's next marker.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, has_side_effect
from torch.fx.experimental.symbolic_shapes import statically_known_true

from pipeline._frontends.pytorch.locations import describe_node
from pipeline._frontends.pytorch.nodes import define_op, storage_of, written_by
from pipeline_errors import CompileError

Tensors = Sequence[Tensor]


def _region() -> Tensor:
    _forget_sizes(marker := torch.empty(()))
    return marker


def _argument(region: Tensor, like: Tensor, is_row: bool = False) -> Tensor:
    return like.new_empty(like.shape[1:]) if is_row else torch.empty_like(like)


def _cond(holds: Tensor, then: Tensor, firsts: Tensors, otherwise: Tensor, seconds: Tensors) -> list[Tensor]:
    def either(x: Tensor, y: Tensor) -> Tensor:
        are_equal = [statically_known_true(m == n) for m, n in zip(x.shape, y.shape, strict=True)]
        if all(are_equal):
            return torch.empty_like(x)
        new_size = torch.library.get_ctx().new_dynamic_size
        return x.new_empty(
            [n if is_equal else new_size() for n, is_equal in zip(x.shape, are_equal, strict=True)]
        )

    _forget_sizes(then)
    return list(map(either, firsts, seconds))


def _scan(
    body: Tensor, initial: Tensors, scanned: Tensors, arguments: Tensors, following: Tensors, emitted: Tensors
) -> list[Tensor]:
    _forget_sizes(body)
    return [*map(torch.empty_like, initial), *(x.new_empty(scanned[0].shape[0], *x.shape) for x in emitted)]


def _while_loop(body: Tensor, going: Tensor, initial: Tensors, *_: Any) -> list[Tensor]:
    _forget_sizes(body)
    return list(map(torch.empty_like, initial))


def _forget_sizes(marker: Tensor) -> None:
    """PyTorch would reuse its symbol for `x.item()` or `x[mask]`, with what one body has checked of it."""
    marker.fake_mode.epoch += 1


REGION = define_op("region() -> Tensor", _region)
ARGUMENT = define_op("argument(Tensor region, Tensor like, bool is_row=False) -> Tensor", _argument)
COND = define_op(
    "cond(Tensor holds, Tensor then, Tensor[] firsts, Tensor otherwise, Tensor[] seconds) -> Tensor[]", _cond
)
SCAN = define_op(
    "scan(Tensor body, Tensor[] initial, Tensor[] scanned, Tensor[] arguments, Tensor[] following, "
    "Tensor[] emitted) -> Tensor[]",
    _scan,
)
WHILE_LOOP = define_op(
    "while_loop(Tensor body, Tensor going, Tensor[] initial, Tensor[] arguments, Tensor goes_on, "
    "Tensor[] following) -> Tensor[]",
    _while_loop,
)
# Were one removed as dead code, the assertions in its bodies would be left to run in every call.
CONTROL_OPS = tuple(map(has_side_effect, (COND, SCAN, WHILE_LOOP)))


def nodes_in(parent: Graph | Node) -> Iterator[Node]:
    """The calls of a graph, or of a marker's region, without those in the regions within it."""
    if isinstance(parent, Graph):
        node, ends = next(iter(parent.nodes)), [parent.output_node()]
    else:
        node, ends = parent.next, [owner_of(parent), *owner_of(parent).all_input_nodes]
        ends = [end for end in ends if end.target in (REGION, *CONTROL_OPS) and end > parent]
    while node not in ends:
        node = owner_of(node) if node.target is REGION else node
        if node.op == "call_function" and node.target is not ARGUMENT:
            yield node
        node = node.next


def owner_of(marker: Node) -> Node:
    return next(user for user in marker.users if user.target in CONTROL_OPS)


def markers_of(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="call_function", target=REGION))


def refuse_changes_in_bodies(graph: Graph) -> None:
    """Before the graph is made functional, which would hide them."""
    if not (markers := markers_of(graph)):
        return
    makers = {storage_of(node): node for node in reversed(graph.nodes)}
    for marker in markers:
        for node in nodes_in(marker):
            for maker in (makers[storage_of(written)] for written in written_by(node)):
                if maker < marker or maker.target is ARGUMENT:
                    raise CompileError(
                        f"{describe_node(node)}: the body of a loop or a branch changes a tensor that it did "
                        "not make. Clone the tensor first, and return its new value"
                    )
