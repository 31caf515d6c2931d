"""StableHLO's ops on 32-bit codes that need no rescaling. In f32, they would lose the codes' low bits."""

import math
from collections.abc import Callable

import numpy as np
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.mlir.dialects.codes import codes_of
from pipeline._tensor_ops.scalar import Scalar
from pipeline_ir.build import DYNAMIC, create, elementwise, tensor_type
from pipeline_ir.dtypes import Array, is_float
from pipeline_ir.editing import before, replace_op, retype
from pipeline_ir.quantization import Quantization, is_quantized

_ELEMENTWISE: dict[str, Callable[..., Scalar]] = {
    "stablehlo.add": Scalar.__add__,
    "stablehlo.subtract": Scalar.__sub__,
    "stablehlo.negate": Scalar.__neg__,
    "stablehlo.maximum": lambda a, b: a.binary("max", b),
    "stablehlo.minimum": lambda a, b: a.binary("min", b),
    "stablehlo.uniform_quantize": lambda a: a,
}
# A converter multiplies the factors' scales in f32, and may print the product in few digits.
_SAME_SCALE = 2**-22


def run_on_integers(op: ir.Operation) -> bool:
    """Rewrites the op if its result's codes are a sum of its operands' codes, or of their products."""
    values = [*op.operands, *op.results]
    if len(op.results) != 1 or not all(is_quantized(value.type) for value in values):
        return False
    *operands, result = parameters = [Quantization.of(value.type) for value in values]
    if result.storage != "i32" or any(is_float(given.storage) or np.ptp(given.zeros) for given in parameters):
        return False
    combine = _ELEMENTWISE.get(op.name)
    if combine and all(np.array_equal(operand.scales, result.scales) for operand in operands):
        with before(op):
            centred = [_centred(operand, "i64") for operand in op.operands]
            sums = elementwise(centred, "i64", lambda *terms: combine(*map(Scalar, terms)).value)
            replace_op(op, _codes(sums, op.result.type))
        return True
    if (product := _scales_and_depth(op, *operands)) is None:
        return False
    scales, depth = product
    if not np.allclose(scales, result.scales, rtol=_SAME_SCALE, atol=0):
        return False
    bound = depth * math.prod(map(_reach, operands))
    _multiply(op, "i32" if bound < 1 << 31 else "i64", bound)
    return True


def _zero(q: Quantization) -> int:
    return int(q.zeros.flat[0])


def _reach(q: Quantization) -> int:
    return max(q.high - _zero(q), _zero(q) - q.low)


def _scales_and_depth(op: ir.Operation, *factors: Quantization) -> tuple[Array, float] | None:
    """For a product: the scales of its sums, laid over the result, and the number of terms in each."""
    if op.name not in ("stablehlo.convolution", "stablehlo.dot", "stablehlo.dot_general"):
        return None
    (left, right), shape, rank = factors, op.operands[1].type.shape, op.result.type.rank
    if op.name == "stablehlo.convolution":
        numbers = _stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
        places = {numbers.kernel_output_feature_dimension: numbers.output_feature_dimension}
    else:
        batch, summed = [], [0]
        if op.name == "stablehlo.dot_general":
            numbers = _stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
            batch, summed = numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions
        free = [axis for axis in range(len(shape)) if axis not in (*batch, *summed)]
        places = {axis: at for at, axis in (*enumerate(batch), *enumerate(free, rank - len(free)))}
    if left.axes or len(right.axes) > 1 or not set(right.axes) <= set(places):
        return None
    grid = [-1 if [places[axis] for axis in right.axes] == [at] else 1 for at in range(rank)]
    sizes = [size for axis, size in enumerate(shape) if axis not in places]
    depth = math.inf if DYNAMIC in sizes else math.prod(sizes)
    return left.scales.flat[0] * right.scales.reshape(grid), depth


def _multiply(op: ir.Operation, wide: str, bound: float) -> None:
    with before(op):
        for position, operand in enumerate(op.operands):
            op.operands[position] = _centred(operand, wide)
    retype(op.result, tensor_type(op.result.type.shape, wide), lambda sums, old: _codes(sums, old, bound))


def _centred(quantized: ir.Value, wide: str) -> ir.Value:
    """The codes less their zero point."""
    q = Quantization.of(quantized.type)

    def body(code: ir.Value) -> ir.Value:
        widened = Scalar(code, not q.signed).to(f"int{wide[1:]}")
        return (widened - _zero(q) if _zero(q) else widened).value

    return elementwise([codes_of(quantized)], wide, body)


def _codes(sums: ir.Value, quantized: ir.Type, bound: float = math.inf) -> ir.Value:
    """Adds the zero point and saturates, unless sums of at most `bound` are their own codes."""
    q = Quantization.of(quantized)

    def body(total: ir.Value) -> ir.Value:
        return (Scalar(total).to(np.int64) + _zero(q)).clamp(q.low, q.high).to(np.int32).value

    are_codes = not _zero(q) and q.low <= -bound and bound <= q.high
    return create("quant.scast", quantized, [sums if are_codes else elementwise([sums], "i32", body)])
