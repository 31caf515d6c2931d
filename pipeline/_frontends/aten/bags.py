"""Embedding bags, on float tables and on the row-wise quantized tables of `torch.ops.quantized`."""

from functools import partial
from typing import Any

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.bags import Bags, embedding_bag, rowwise_bag, unpack_rows
from pipeline._tensor_ops.kept import keepable
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError

_CODE_BITS = {"byte": 8, "4bit": 4, "2bit": 2}
_MODES = ("sum", "mean", "max")


def _bags_of(call: Call) -> Bags:
    offsets = call["offsets"] if call["indices"].rank == 1 else None
    return Bags(call.shape[0], call["indices"], offsets, call["per_sample_weights"])


def _float_bag(call: Call) -> list[Any]:
    table, skipped = call["weight"], call.get("padding_idx")
    if skipped is not None and skipped < 0:
        # Only the public op counts it from the end. To the others, -1 means none.
        skipped = skipped + table.shape[0] if call.name == "embedding_bag" else None
    unsupported = CompileError("the results that serve only the gradient are not supported")
    return [embedding_bag(table, _bags_of(call), _MODES[call["mode"]], skipped), *[unsupported] * 3]


def _rowwise_bag(bits: int, call: Call) -> Tensor:
    """Always a sum: PyTorch's kernels take a `mode` and ignore it."""
    mapping = call["compressed_indices_mapping"]
    # The mapping [0] marks a table that was not pruned after all.
    is_pruned = call["pruned_weights"] and mapping and mapping.shape != (1,)
    return rowwise_bag(call["weight"], bits, _bags_of(call), mapping if is_pruned else None)


def _unpack(width: str, call: Call) -> Tensor:
    return keepable(f"embedding_bag_{width}_unpack")(unpack_rows)(call["weight"], _CODE_BITS[width])


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only", "embedding_bag"), _float_bag),
    **{f"quantized.embedding_bag_{width}_unpack": partial(_unpack, width) for width in _CODE_BITS},
    **{
        f"quantized.embedding_bag_{width}_rowwise_offsets": partial(_rowwise_bag, bits)
        for width, bits in _CODE_BITS.items()
    },
}
