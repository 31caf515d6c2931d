"""TOSA. Its ops carry their own zero points and multipliers, so a quant type only names the storage."""

import math

import ml_dtypes
from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir.dialects.broadcasts import assert_full_size
from pipeline._frontends.mlir.dialects.codes import has_quant_types, run_on_codes
from pipeline_ir.build import scalar
from pipeline_ir.constants import read_constant
from pipeline_ir.context import run_passes
from pipeline_ir.dtypes import is_float
from pipeline_ir.editing import before, replace_op
from pipeline_ir.sizes import least, symbols_of
from pipeline_ir.sizes.dynamic import mixed_list, sizes_of
from pipeline_ir.tensors import cast, pad
from pipeline_ir.traversal import body_of, nested_ops, returned_values, terminator
from pipeline_ir.values import is_tensor, type_of

_CHECKED = """
abs add argmax arithmetic_right_shift avg_pool2d bitwise_and bitwise_not bitwise_or bitwise_xor cast ceil
clamp clz concat const const_shape conv2d conv3d cos depthwise_conv2d equal erf exp floor gather greater
greater_equal identity intdiv log logical_and logical_left_shift logical_not logical_or logical_right_shift
logical_xor matmul max_pool2d maximum minimum mul negate pad pow reciprocal reduce_all reduce_any reduce_max
reduce_min reduce_product reduce_sum rescale reshape resize reverse rsqrt select sigmoid sin slice sub table
tanh tile transpose transpose_conv2d
"""
CHECKED = frozenset(f"tosa.{name}" for name in _CHECKED.split())
_EXTREMES = ("tosa.argmax", "tosa.max_pool2d", "tosa.reduce_max", "tosa.reduce_min")
# Upstream's own pipeline validates against one profile. It also decomposes a padded depthwise convolution
# into invalid IR, so here the named ops go first, and again after a transposed convolution has become them.
_TO_LINALG = (
    "func.func(tosa-infer-shapes,tosa-to-linalg-named,tosa-optional-decompositions,tosa-make-broadcastable,"
    "tosa-to-linalg-named,tosa-to-linalg,tosa-to-tensor,tosa-to-arith{include-apply-rescale=true},canonicalize)"
)


def problem(op: ir.Operation) -> str | None:
    if op.name not in CHECKED:
        return "is not supported"
    if op.name == "tosa.rescale" and "INEXACT" in str(op.attributes["rounding_mode"]):
        return "is not supported with INEXACT_ROUND"
    if op.name == "tosa.max_pool2d" and _is_on_floats(op) and "IGNORE" in str(op.attributes["nan_mode"]):
        return "is not supported with the nan_mode IGNORE"
    return None


def _is_on_floats(op: ir.Operation) -> bool:
    return isinstance(op.operands[0].type.element_type, ir.FloatType)


def prepare(module: ir.Module) -> None:
    for op in module_ops(module):
        if op.name in CHECKED and has_quant_types(op):
            run_on_codes(op)


def lower(module: ir.Module) -> None:
    has_own_branches = any(op.name == "scf.if" for op in module_ops(module))
    extremes = {op.location.attr for op in module_ops(module) if op.name in _EXTREMES and _is_on_floats(op)}
    run_passes(module, _TO_LINALG)
    for op in module_ops(module) if extremes else ():
        if op.name in ("linalg.fill", "tensor.pad") and op.location.attr in extremes:
            _start_from_infinity(op)
    for op in nested_ops(module.operation):
        if op.name == "tensor.pad" and len(op.operands) > 1:
            _fix_amounts(op)
        elif op.name == "scf.if" and not has_own_branches and all(map(is_tensor, op.results)):
            _forbid_stretching(op)


def _start_from_infinity(op: ir.Operation) -> None:
    """Upstream starts a maximum or a minimum from the last finite number, which an infinity cannot beat."""
    holder = op if op.name == "linalg.fill" else terminator(body_of(op))
    filler, number = holder.operands[0], read_constant(holder.operands[0])
    if number is not None and is_float(type_of(filler)) and abs(number) == ml_dtypes.finfo(number.dtype).max:
        with before(op):
            holder.operands[0] = scalar(math.copysign(math.inf, float(number)), filler.type)


def _forbid_stretching(branch: ir.Operation) -> None:
    """Upstream broadcasts a `?` in a branch, if it is 1."""
    [stretched], [operand] = (terminator(region.blocks[0]).operands for region in branch.regions)
    with before(branch):
        for size, wanted in zip(sizes_of(operand), sizes_of(stretched), strict=True):
            assert_full_size(size, wanted)
    replace_op(branch, operand)


def _fix_amounts(op: ir.Operation) -> None:
    """Upstream gives a pad its constant amounts as operands, and kernels want them as attributes."""
    sides = [mixed_list(op, f"static_{side}", segment) for segment, side in enumerate(("low", "high"), 1)]
    low, high = ([amount if symbols_of(amount) else least(amount) for amount in side] for side in sides)
    with before(op):
        [filler] = returned_values(op)
        replace_op(op, cast(pad(op.operands[0], low, high, filler), op.result.type.shape))
