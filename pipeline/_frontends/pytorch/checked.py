"""The ATen ops and types that have been shown to give PyTorch's results. Any other pair is refused.

`make test-torch-ops` fails unless `checked.txt` lists just the pairs that it sees give right results.
"""

from functools import cache
from pathlib import Path

from torch.fx import Node

from pipeline._frontends.aten import UNGATED
from pipeline._frontends.pytorch.nodes import is_tensor, op_name, value_of

TABLE = Path(__file__).with_suffix(".txt")

Pair = tuple[str, str]


@cache
def checked_pairs() -> frozenset[Pair]:
    rows = (line.split() for line in TABLE.read_text().splitlines())
    return frozenset((op, dtype) for op, *dtypes in rows for dtype in dtypes)


def pairs_of(node: Node) -> list[Pair]:
    """An op counts by the type of its first tensor. One that makes or converts a tensor counts by its own."""
    name, tensors = op_name(node), list(filter(is_tensor, node.all_input_nodes))
    if name in UNGATED:
        return []
    counted = [*tensors[:1], node] if not tensors or name in ("_to_copy", "where") else tensors[:1]
    return [(name, str(value_of(each).dtype).removeprefix("torch.")) for each in counted]
