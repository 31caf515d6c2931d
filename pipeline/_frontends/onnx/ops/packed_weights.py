"""ONNX Runtime's ops on blocks of weights that are packed into bytes."""

import math

import ml_dtypes
import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.quantize import as_bytes, dequantize
from pipeline._tensor_ops.arithmetic import add, cast, where, widened
from pipeline._tensor_ops.gather import from_front, take, take_known
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, broadcast, pad, replace_axis, reshape, sliced, transpose
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array

_CODE_TYPES = {2: ml_dtypes.uint2, 4: ml_dtypes.uint4, 8: np.uint8}
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
# Quantiles of the normal distribution, as the QLoRA paper chose them.
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_INT8_ACCURACY = 4
_BNB4_VALUES = ((*_FP4, *(-level for level in _FP4)), _NF4)


def _unpack(packed: Array, bits: int) -> Array:
    """The codes in the bytes of the last axis, low bits first."""
    if bits not in _CODE_TYPES:
        raise CompileError(f"codes of {bits} bits are not supported")
    if packed.dtype != np.uint8:
        raise ModelError(f"its packed operands must be uint8, not {packed.dtype.name}")
    codes = np.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits).view(_CODE_TYPES[bits])


def read_codes(node: Node, position: int, bits: int, count: int | None = None) -> Tensor:
    """The codes of a packed operand. `count` leaves out those that only fill a row's last byte."""
    return constant(_unpack(node.known(position), bits)[..., :count])


def _matmul_nbits(node: Node) -> Tensor:
    node.refuse("weight_prepacked")
    a, depth, columns = node[0], node.count("K"), node.count("N")
    bits, block = node.get("bits", 4), node.count("block_size")
    if a.shape[-1:] != (depth,):
        raise ModelError(f"K={depth} and block_size={block} do not fit an input of shape {a.shape}")
    if not node[1].size:
        return add(full((*a.shape[:-1], columns), 0, a.dtype), node.optional(5))
    blocks = -(-depth // block)
    codes = reshape(read_codes(node, 1, bits), (columns, blocks * block))
    scales, zeros = reshape(node[2], (columns, blocks)), node.optional(3)
    if zeros is None:
        zeros = full(scales.shape, 1 << bits - 1, codes.dtype)
    elif not is_floating(zeros.dtype):
        zeros = sliced(reshape(read_codes(node, 3, bits), (columns, -1)), {1: slice(blocks)})
    if node.optional(4):
        # Each row of the weights names its block. Sorting them, and the input too, makes blocks whole.
        order = np.argsort(node.known(4), kind="stable")
        if not np.array_equal(node.known(4)[order], np.arange(depth) // block):
            raise CompileError("a g_idx that gives the blocks unequal sizes is not supported")
        a = take_known(a, order, a.rank - 1)
        codes = pad(take_known(codes, order, 1), [0], [blocks * block - depth])
    weights = cast(dequantize(codes, scales, reshape(zeros, scales.shape), 1, block), a.dtype)
    # The last block is stored whole. Zeros in the input cancel what fills it.
    a, in_int8 = pad(a, [0], [blocks * block - depth]), node.get("accuracy_level") == _INT8_ACCURACY
    return add(matmul(a, transpose(weights, (1, 0)), in_int8=in_int8), node.optional(5))


def _matmul_bnb4(node: Node) -> Tensor:
    """bitsandbytes' weights. A code indexes a table of 16 values, and a byte's high nibble comes first.

    Blocks are cut from the flattened weights, so one may span two rows.
    """
    depth, columns, block = node.count("K"), node.count("N"), node.count("block_size")
    if (kind := node.require("quant_type")) not in range(len(_BNB4_VALUES)):
        raise CompileError(f"the quant_type {kind} is not supported")
    packed, piece = node.known(1).ravel(), math.gcd(depth, block)
    halves = _unpack(packed[:, None], 4)[:, ::-1].ravel()[: columns * depth]
    codes = as_bytes(reshape(constant(halves), (columns, depth // piece, piece)))
    owners = np.arange(0, columns * depth, piece).reshape(columns, -1, 1) // block
    scales = widened(take_known(reshape(node[2], [-1]), owners, 0))
    values = constant(_BNB4_VALUES[kind], np.float32)
    weights = elementwise(
        lambda code, scale: values.at(code.to_index()) * scale, codes, scales, dtype=np.float32
    )
    weights = reshape(weights, (columns, depth))
    product = matmul(widened(node[0]), transpose(weights, (1, 0)) if node.get("transB", 1) else weights)
    return cast(product, node[0].dtype)


def _gather_block_quantized(node: Node) -> Tensor:
    """Gathers codes and scales, and dequantizes only those. An index out of range gives zeros."""
    codes, indices, scales, zeros = constant(node.known(0)), node[1], node[2], node.optional(3)
    axis, blocked = codes.axis(node.get("gather_axis", 0)), codes.axis(node.get("quantize_axis", 1))
    if codes.dtype == np.uint8:
        bits = node.get("bits", 4)
        codes = read_codes(node, 0, bits)
        zeros = read_codes(node, 3, bits, scales.shape[-1]) if zeros else constant(1 << bits - 1, codes.dtype)
    size, block = codes.shape[axis], node.get("block_size", 128) or codes.shape[blocked]
    grid = replace_axis(codes.shape, blocked, -(-codes.shape[blocked] // max(block, 1)))
    flat = reshape(indices, [-1])
    found = elementwise(lambda i: i.compare("ge", -size) & i.compare("lt", size), flat, dtype=np.bool_)
    rows = elementwise(lambda i, ok: from_front(i, size).where(ok, 0), flat, found)
    cells = elementwise(lambda row: row / block, rows) if axis == blocked else rows
    scales = take(broadcast(scales, grid), cells, axis)
    if zeros and zeros.size > 1:
        zeros = take(as_bytes(broadcast(zeros, grid)), cells, axis)
    chosen = take(as_bytes(codes), rows, axis)
    values = dequantize(chosen, scales, zeros and as_bytes(zeros), blocked, 1 if axis == blocked else block)
    values = where(along(found, axis, values.rank), cast(values, scales.dtype), 0)
    return reshape(values, replace_axis(codes.shape, axis, *indices.shape))


LOWERINGS: dict[str, Lowering] = {
    "com.microsoft.GatherBlockQuantized": _gather_block_quantized,
    "com.microsoft.MatMulBnb4": _matmul_bnb4,
    "com.microsoft.MatMulNBits": _matmul_nbits,
}
