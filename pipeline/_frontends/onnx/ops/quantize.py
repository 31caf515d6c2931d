"""QuantizeLinear and DequantizeLinear, with scales that are constant or come at run time."""

import ml_dtypes
import numpy as np
import onnx

from pipeline._frontends.onnx.model import dtype_from_onnx
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.elementwise import convert
from pipeline._tensor_ops import quantization
from pipeline._tensor_ops.arithmetic import add, cast, divide, limits, widened
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.gather import take, take_known
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, reshape
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating, is_unsigned
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import ModelError
from pipeline_ir.casts import Rounding
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import is_ranged


def quantize(
    x: Tensor, scale: Tensor, zero: Tensor | None, storage: DType, axis: int = 1, block: int = 0
) -> Tensor:
    """Divides in f32."""
    x, blocks = cast(x, np.float32), _blocks(x, scale, zero, axis, block)
    low, high = limits(storage)
    if x.size != 0 and all(tensor is None or tensor.array is not None for tensor in (x, scale, zero)):
        # Weights that the exporter left as floats in front of a quantize.
        known = [x, *(_spread(parameter, x, axis, block) for parameter in (scale, zero or constant(0)))]
        values, steps, origins = (np.asarray(tensor.array, np.float32) for tensor in known)
        codes = np.fmin(np.fmax(np.rint(values / steps) + origins, low), high)
        return constant(codes.astype(np.int64).astype(storage))
    given = quantization.GivenQuantization(storage, blocks, scale, zero)
    return quantization.quantize(x, given, Rounding.DIVIDE)


def dequantize(codes: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block: int = 0) -> Tensor:
    """To f32."""
    blocks, bounds = _blocks(codes, scale, zero, axis, block), None
    if codes.array is not None and not is_floating(codes.dtype):
        bounds, codes, zero = limits(codes.dtype), as_bytes(codes), zero and as_bytes(zero)
    if scale.array is not None and scale.dtype.name == "float8_e8m0fnu":
        scale = constant(scale.array.astype(np.float32))
    given = quantization.GivenQuantization(codes.dtype, blocks, scale, zero, bounds)
    return quantization.dequantize(codes, given)


def as_bytes(codes: Tensor) -> Tensor:
    """Narrower integers as bytes, which other toolchains read best. The back end packs them again."""
    if is_floating(codes.dtype) or bits_of(codes.dtype) >= 8:
        return codes
    byte = np.uint8 if is_unsigned(codes.dtype) else np.int8
    return cast(codes, byte) if codes.array is None else constant(codes.array.astype(byte))


def dynamic_quantize(x: Tensor, *, by_slice: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """The uint8 codes, the scale and the zero point of a range that covers the tensor and zero.

    `by_slice` gives each slice along the first axis a range of its own.
    """

    def step(low: Scalar, high: Scalar) -> Scalar:
        width = high.binary("max", 0) - low.binary("min", 0)
        return (width / 255).where(width.compare("ne", 0), 1)

    def origin(low: Scalar, scale: Scalar) -> Scalar:
        return (-low.binary("min", 0) / scale).clamp(0, 255).apply("math.roundeven").to(np.uint8)

    kept = x.shape[: int(by_slice)]
    low, high = (reshape(reduction(extreme, x, range(len(kept), x.rank)), kept) for extreme in ("min", "max"))
    scale = elementwise(step, low, high)
    zero = elementwise(origin, low, scale, dtype=np.uint8)
    return quantize(x, scale, zero, zero.dtype, axis=0), scale, zero


def _blocks(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block: int) -> list[int]:
    """How many elements along each axis share a scale."""
    if zero and zero.size not in (1, scale.size):
        raise ModelError(f"it has {scale.size} scales and {zero.size} zero points")
    if scale.size == 1:
        return list(x.shape)
    axis = x.axis(axis if x.rank > 1 else 0)
    if block <= 0:
        expected, blocks = x.shape[axis : axis + 1], quantization.per_axis_block(x.shape, axis)
    else:
        blocks = [block if dim == axis else 1 for dim in range(x.rank)]
        expected = tuple(-(-size // length) for size, length in zip(x.shape, blocks, strict=True))
    if not are_alike(scale.shape, expected):
        raise ModelError(f"a tensor of shape {x.shape} needs scales of shape {expected}, not {scale.shape}")
    return blocks


def _spread(parameter: Tensor, x: Tensor, axis: int, block: int) -> Tensor:
    """Scales or zero points, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = x.axis(axis if x.rank > 1 else 0)
    if block <= 0:
        return along(parameter, axis, x.rank)
    if is_ranged([size := x.shape[axis]]):
        return take(parameter, divide(positions(size, 0, 1, np.int32), block), axis)
    return take_known(parameter, np.arange(size) // block, axis)


def _precision(node: Node) -> DType:
    """Of the division. Its default was f32, and since opset 23 is the type of the scale."""
    if node.get("precision"):
        return dtype_from_onnx(node.get("precision"))
    is_half = node[1].dtype in (np.float16, ml_dtypes.bfloat16)
    return node[1].dtype if is_half and node.opset >= 23 else np.dtype(np.float32)


def _quantize_linear(node: Node) -> Tensor:
    x, scale, zero = node[0], node[1], node.optional(2)
    storage = zero.dtype if zero else dtype_from_onnx(node.get("output_dtype") or onnx.TensorProto.UINT8)
    layout = node.get("axis", 1), node.get("block_size", 0)
    precision = _precision(node)
    if not is_floating(storage) and precision == np.float32:
        return quantize(x, scale, zero, storage, *layout)
    _blocks(x, scale, zero, *layout)
    ratio = widened(divide(cast(x, precision), cast(_spread(scale, x, *layout), precision)))
    if not is_floating(storage):
        return quantize(ratio, full(scale.shape, 1, np.float32), zero, storage, *layout)
    if zero and (zero.array is None or zero.array.any()):
        ratio = add(ratio, cast(_spread(zero, x, *layout), ratio.dtype))
    return convert(ratio, storage, node.get("saturate", True))


def _dequantize_linear(node: Node) -> Tensor:
    dtype = dtype_from_onnx(node.get("output_dtype")) if node.get("output_dtype") else node[1].dtype
    layout = node.get("axis", 1), node.get("block_size", 0)
    return cast(dequantize(node[0], node[1], node.optional(2), *layout), dtype)


LOWERINGS: dict[str, Lowering] = {
    "DequantizeLinear": _dequantize_linear,
    "DynamicQuantizeLinear": lambda node: dynamic_quantize(node[0]),
    "QuantizeLinear": _quantize_linear,
    "com.microsoft.DequantizeLinear": _dequantize_linear,
    "com.microsoft.QuantizeLinear": _quantize_linear,
}
