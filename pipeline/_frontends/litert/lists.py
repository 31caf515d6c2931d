"""The converter writes `list[i] = item` as `concat([list[:i], [item], list[i + 1:]])`.

In a loop, both slices would have sizes that the host must wait for, and each step would copy the whole list.
So the three ops become one, which writes a row.
"""

from dataclasses import replace

from pipeline._frontends.litert.file import Operator, Subgraph
from pipeline._frontends.litert.node import Node
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scatter import scatter
from pipeline._tensor_ops.tensor import Tensor

SET_ITEM = "LIST_SET_ITEM"


def set_item(node: Node) -> Tensor:
    return scatter(node[0], reshape(node[1], (1, 1)), node[2], [0])


def as_set_item(graph: Subgraph, join: Operator) -> Operator | None:
    if (
        join.op != "CONCATENATION"
        or len(join.inputs) != 3
        or not join.is_plain
        or getattr(join.options, "axis", 0) != 0
    ):
        return None
    head, tail = (graph.operands_of(join.inputs[position], "SLICE", 3) for position in (0, 2))
    item = graph.operands_of(join.inputs[1], "RESHAPE", 2)
    if not (head and tail and item) or head[0] != tail[0] or graph.tensors.port(head[0]).quantization:
        return None
    index, following = _first_of(graph, head[2], rest=-1), _first_of(graph, tail[1], rest=0)
    is_next = index is not None and following is not None and step_from(graph, index, following) == 1
    are_whole = _are_all(graph, head[1], 0) and _are_all(graph, tail[2], -1)
    if index is None or not (is_next and are_whole and _is_one_row(graph, item[1])):
        return None
    return replace(join, op=SET_ITEM, inputs=[head[0], index, join.inputs[1]])


def step_from(graph: Subgraph, start: int, end: int) -> int | None:
    """The constant that one integer tensor adds to another, if that is how it is computed."""
    operands = list(graph.operands_of(end, "ADD", 2))
    if start not in operands:
        return None
    operands.remove(start)
    step = graph.tensors.contents(operands[0])
    return int(step) if step is not None and step.shape == () and step.dtype in ("int32", "int64") else None


def _first_of(graph: Subgraph, vector: int, rest: int) -> int | None:
    """The scalar `i` in `[i, rest, rest, ...]`."""
    if parts := graph.operands_of(vector, "CONCATENATION", 2):
        if not _are_all(graph, parts[1], rest):
            return None
        vector = parts[0]
    scalar = graph.operands_of(vector, "RESHAPE", 2)
    return scalar[0] if scalar and _are_all(graph, scalar[1], 1) else None


def _is_one_row(graph: Subgraph, shape: int) -> bool:
    sizes = graph.tensors.contents(shape)
    return sizes is not None and sizes.ravel()[:1].tolist() == [1]


def _are_all(graph: Subgraph, index: int, value: int) -> bool:
    array = graph.tensors.contents(index)
    return array is not None and bool((array == value).all())
