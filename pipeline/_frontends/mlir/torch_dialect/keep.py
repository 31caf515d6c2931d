"""`--keep` for the torch dialect. Ops are outlined before they are lowered, by us or by torch-mlir."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir.torch_values import torch_name
from pipeline._tensor_ops.kept import outline
from pipeline_ir.attributes import KEPT

# The name under which users keep each op.
_NAMES = {
    "quantized.embedding_bag_byte_unpack": "embedding_bag_byte_unpack",
    "quantized.embedding_bag_4bit_unpack": "embedding_bag_4bit_unpack",
    **dict.fromkeys(("aten.layer_norm", "aten.native_layer_norm"), "layer_norm"),
    **dict.fromkeys(("aten._softmax", "aten.softmax.int", "aten._safe_softmax"), "softmax"),
}


def outline_torch_ops(module: ir.Module, keep: Sequence[str]) -> None:
    for op in module_ops(module):
        name = _NAMES.get(torch_name(op), "")
        if name in keep and not KEPT.is_on(op.parent):
            outline([op], name, module)
