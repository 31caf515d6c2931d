"""EMBEDDING_LOOKUP. Of a quantized table, only the rows that are asked for are dequantized."""

import numpy as np

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.products.hybrid import signed
from pipeline._frontends.litert.products.layer import Operand
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.gather import indexed
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError


def _embedding_lookup(node: Node) -> Tensor:
    def rows_of(table: Tensor) -> Tensor:
        return indexed(table, {0: ids}, from_back=False)

    ids, table = Operand.of(node, 0, 1).tensor, Operand.of(node, 1)
    if table.tensor.rank < 2 or is_floating(ids.dtype):
        raise ModelError("it takes integer ids, and a table of rank 2 or more")
    if not is_floating(node.dtype):
        return rows_of(table.tensor)
    if is_floating(table.tensor.dtype):
        return cast(rows_of(table.tensor), node.dtype)
    scales, codes = table.scales, rows_of(signed(table.tensor))
    if scales.zero.any() or not (scales.block or scales.axis in (None, 0)):
        raise ModelError(
            "its table must have no zero point, and a scale for all of it, each row or each block"
        )
    if scales.axis is None:
        scale = constant(scales.scale)
    else:
        by_row = scales.scale.reshape(table.tensor.shape[0], -1, 1)
        # The file has the scales of blocks as f16.
        is_half = scales.block and np.array_equal(by_row.astype(np.float16), by_row)
        scale = rows_of(constant(by_row, np.float16 if is_half else np.float32))
    blocks = reshape(codes, (ids.size, -1, scales.block or int(np.prod(codes.shape[1:]))))
    values = elementwise(
        lambda code, factor: (code.to(np.float32) * factor.to(np.float32)).to(node.dtype),
        blocks,
        scale,
        dtype=node.dtype,
    )
    return reshape(values, codes.shape)


LOWERINGS: dict[str, Lowering] = {"EMBEDDING_LOOKUP": _embedding_lookup}
