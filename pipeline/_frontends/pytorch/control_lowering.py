"""The ops that end `regions`, as loops and branches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import Node

from pipeline._frontends.pytorch.nodes import op_name
from pipeline._tensor_ops import control
from pipeline._tensor_ops.conditions import agree
from pipeline._tensor_ops.gather import indexed
from pipeline._tensor_ops.tensor import Tensor

# The values of some nodes, in the same nesting.
Read = Callable[[Any], Any]
# Builds a marker's region with these arguments, and gives the values of some of its nodes.
BuildRegion = Callable[[Node, Mapping[Node, Tensor], Any], Any]


def lower_control(node: Node, read: Read, region: BuildRegion) -> list[Tensor]:
    return _LOWERINGS[op_name(node)](node, read, region)


def _cond(node: Node, read: Read, region: BuildRegion) -> list[Tensor]:
    holds, then, firsts, otherwise, seconds = node.args
    return control.branch(
        read(holds), lambda: region(then, {}, firsts), lambda: region(otherwise, {}, seconds), node.name
    )


def _scan(node: Node, read: Read, region: BuildRegion) -> list[Tensor]:
    body, initial, scanned, arguments, *results = node.args
    sequences = read(scanned)
    for x in sequences[1:]:
        agree(x.shape[0], sequences[0].shape[0])

    def step(number: Tensor, carried: Sequence[Tensor]) -> Any:
        rows = [indexed(x, {0: number}, from_back=False) for x in sequences]
        return region(body, dict(zip(arguments, [*carried, *rows], strict=True)), results)

    finals, stacks = control.repeat(sequences[0].shape[0], read(initial), step, node.name)
    return finals + stacks


def _while_loop(node: Node, read: Read, region: BuildRegion) -> list[Tensor]:
    body, going, initial, arguments, *results = node.args

    def step(_: Tensor, carried: Sequence[Tensor]) -> Any:
        return *region(body, dict(zip(arguments, carried, strict=True)), results), []

    return control.repeat_while(read(going), read(initial), step, node.name)[0]


_LOWERINGS = {"cond": _cond, "scan": _scan, "while_loop": _while_loop}
