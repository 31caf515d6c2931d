"""Attributes of upstream's ops that change a result. No later phase reads them.

The others, such as `fastmath`, `overflow` and `exact`, only allow a compiler what we do not do.
"""

from functools import partial
from itertools import chain

from torch_mlir import ir

from pipeline._frontends.mlir import pending
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import bitcast
from pipeline_ir import build
from pipeline_ir.build import DYNAMIC
from pipeline_ir.dtypes import bit_width, dtype_of
from pipeline_ir.editing import before, replace_op
from pipeline_ir.tensors import take_ranges
from pipeline_ir.traversal import arguments_of, integers, is_used, nested_ops
from pipeline_ir.values import is_tensor, type_of

_MODE = "roundingmode"
_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
# With infinities, the next number up in size has the next code.
_IEEE_FLOATS = ("f8E5M2", "bf16", "f16", "f32")


def settle_attributes(module: ir.Module) -> None:
    """Spells out each rounding mode in ops that round to the nearest, or refuses its op."""
    for op in nested_ops(module.operation):
        if _MODE in op.attributes and op.name.startswith(("arith.", "math.")):
            _settle_rounding(op, _MODES[op.attributes[_MODE].value])
        elif op.name == "tensor.pad" and any(DYNAMIC < amount < 0 for amount in chain(*_amounts(op))):
            _crop_first(op)
        elif op.name == "scf.for" and "unsignedCmp" in op.attributes:
            pending.refuse(op, "scf.for is not supported with unsigned bounds")


def _amounts(pad: ir.Operation) -> list[list[int]]:
    return [integers(pad, f"static_{side}") for side in ("low", "high")]


def _crop_first(pad: ir.Operation) -> None:
    """torch-mlir writes a crop as a negative amount, which upstream does not define."""
    source, (low, high) = pad.operands[0], _amounts(pad)
    axes = zip(source.type.shape, low, high, strict=True)
    kept = [range(max(-first, 0), size + min(last, 0)) for size, first, last in axes]
    if len(pad.operands) > 1 or not all(kept) or any(map(is_used, arguments_of(pad))):
        pending.refuse(pad, "tensor.pad is not supported with these negative amounts")
        return
    with before(pad):
        pad.operands[0] = take_ranges(source, kept)
    for side, amounts in (("low", low), ("high", high)):
        pad.attributes[f"static_{side}"] = ir.DenseI64ArrayAttr.get([max(amount, 0) for amount in amounts])


def _settle_rounding(op: ir.Operation, mode: str) -> None:
    if mode == "to_nearest_even":
        del op.attributes[_MODE]
    elif op.name == "arith.truncf" and (narrow := type_of(op.result)) in _IEEE_FLOATS:
        x, body = op.operands[0], partial(_truncated, narrow, mode)
        with before(op):
            replace_op(op, build.elementwise([x], narrow, body) if is_tensor(x) else body(x))
    else:
        reason = f"{op.name} to {type_of(op.result)} is not supported with the rounding mode {mode}"
        pending.refuse(op, reason)


def _truncated(narrow: str, mode: str, wide: ir.Value) -> ir.Value:
    """The nearest number, or its neighbour where that was rounded the wrong way."""

    def value_of(bits: Scalar) -> ir.Value:
        return bitcast(bits, dtype_of(narrow)).value

    def size_of(value: ir.Value) -> Scalar:
        return Scalar(build.convert(value, wide.type)).apply("math.absf")

    nearest = build.convert(wide, narrow)
    bits = bitcast(Scalar(nearest), dtype_of(f"i{bit_width(narrow)}"))
    exact, rounded = size_of(wide), size_of(nearest)
    grown = (bits + 1).where(rounded.compare("lt", exact), bits)
    if mode == "to_nearest_away":
        is_tie = (size_of(value_of(grown)) - exact).compare("eq", exact - rounded)
        return value_of(grown.where(is_tie, bits))
    shrunk = (bits - 1).where(rounded.compare("gt", exact), bits)
    if mode == "toward_zero":
        return value_of(shrunk)
    return value_of(grown.where(Scalar(wide).compare("gt" if mode == "upward" else "lt", 0), shrunk))
