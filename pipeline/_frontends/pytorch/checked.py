"""The ATen ops and types that have been shown to give PyTorch's results. Any other pair is refused.

`make test-torch-ops` fails unless `checked.txt` lists just the pairs that it sees give right results.
"""

from functools import cache
from pathlib import Path

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

from pipeline._frontends.aten import UNGATED
from pipeline._frontends.aten.promotion import COMPARISONS, PROMOTING, computing_type
from pipeline._frontends.pytorch.nodes import is_tensor, op_name, value_of

TABLE = Path(__file__).with_suffix(".txt")

Pair = tuple[str, str]


@cache
def checked_pairs() -> frozenset[Pair]:
    rows = (line.split() for line in TABLE.read_text().splitlines())
    return frozenset((op, dtype) for op, *dtypes in rows for dtype in dtypes)


def pairs_of(node: Node) -> list[Pair]:
    """An op counts by the type that it computes in, or else by that of its first tensor.

    One that makes or converts a tensor counts by its own type too.
    """
    name, tensors = op_name(node), list(filter(is_tensor, node.all_input_nodes))
    if name in PROMOTING:
        return [(name, computing_type(name, _name_of(promoted_type(node))))]
    counted = [*tensors[:1], node] if not tensors or name == "_to_copy" else tensors[:1]
    return [(name, _name_of(value_of(tensor).dtype)) for tensor in counted if name not in UNGATED]


def promoted_type(node: Node) -> torch.dtype:
    """For an op that promotes its operands. Most such ops give a result of this type."""
    if op_name(node) in (*COMPARISONS, "abs"):
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return elementwise_dtypes(*value_of(node.args), type_promotion_kind=kind)[1]
    return (value_of(node) if is_tensor(node) else value_of(node)[0]).dtype


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
