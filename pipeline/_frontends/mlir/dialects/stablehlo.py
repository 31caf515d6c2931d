"""StableHLO. By its specification, an op on quant types dequantizes, computes in floats and quantizes."""

from collections.abc import Callable

from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir.dialects.codes import has_quant_types, run_on_codes
from pipeline._frontends.mlir.dialects.integer_sums import run_on_integers
from pipeline._tensor_ops.scalar import Scalar
from pipeline_errors import ModelError
from pipeline_ir.build import attributes_of, convert, create, empty_like, generic, tensor_type
from pipeline_ir.casts import Rounding
from pipeline_ir.context import run_passes
from pipeline_ir.editing import before, replace_op, retype
from pipeline_ir.quantization import Quantization, is_quantized
from pipeline_ir.sizes.dynamic import build_size, sizes_of
from pipeline_ir.tensors import cast
from pipeline_ir.traversal import body_of, nested_ops
from pipeline_ir.values import type_of


def _named(names: str) -> frozenset[str]:
    return frozenset(f"stablehlo.{name}" for name in names.split())


_MOVES = _named(
    "bitcast_convert broadcast_in_dim constant dynamic_broadcast_in_dim dynamic_reshape dynamic_slice "
    "dynamic_update_slice gather get_dimension_size pad reshape reverse slice transpose"
)
_PRODUCTS = _named("convolution dot dot_general")
_REDUCTIONS = _named("reduce reduce_window")
CHECKED = (_MOVES | _PRODUCTS | _REDUCTIONS) | _named(
    """
    abs add and atan2 batch_norm_inference cbrt ceil clamp compare concatenate convert cosine divide
    exponential exponential_minus_one floor iota
    is_finite log log_plus_one logistic maximum minimum multiply negate not optimization_barrier or power
    remainder return round_nearest_afz round_nearest_even rsqrt select shift_left shift_right_arithmetic
    shift_right_logical sign sine sqrt subtract tan tanh uniform_dequantize uniform_quantize xor
    """
)
_TO_LINALG = (
    "stablehlo-legalize-to-linalg,func.func(shape-to-shape-lowering),convert-shape-to-std,canonicalize"
)
_PORTABLE_PRODUCER = b"StableHLO_v"


def read_portable_artifact(data: bytes, name: str) -> ir.Module:
    """What `jax.export` and `stablehlo-translate --serialize` write."""
    try:
        return _stablehlo.deserialize_portable_artifact(ir.Context.current, data)
    except (ValueError, ir.MLIRError):
        newest = _stablehlo.get_current_version()
        raise ModelError(f"{name} is damaged, or is of a StableHLO newer than {newest}") from None


def is_portable_artifact(start: bytes) -> bool:
    return start.startswith(b"ML\xefR") and _PORTABLE_PRODUCER in start


def problem(op: ir.Operation) -> str | None:
    if op.name == "stablehlo.custom_call":
        return f"of {op.attributes['call_target_name']} is not supported"
    if op.name not in CHECKED:
        return "is not supported"
    if op.name in _REDUCTIONS and has_quant_types(op) and not _keeps_codes(op):
        return "on quant types is supported only as a maximum or a minimum"
    if op.name == "stablehlo.power" and str(op.result.type.element_type).startswith("ui"):
        return "is not supported on unsigned integers"
    return _attribute_problem(op)


def _attribute_problem(op: ir.Operation) -> str | None:
    """Upstream ignores these attributes. `precision_config` only lets a device be less exact."""
    if "TOTALORDER" in str(attributes_of(op).get("compare_type")):
        return "is not supported with TOTALORDER"
    if "TOLERANCE" in str(attributes_of(op).get("result_accuracy")):
        return "is not supported with a result_accuracy of its own"
    if "algorithm" in op.attributes:
        algorithm = _stablehlo.DotAlgorithm(op.attributes["algorithm"])
        rounded_to = [algorithm.lhs_precision_type, algorithm.rhs_precision_type]
        is_split = algorithm.lhs_component_count > 1 or algorithm.rhs_component_count > 1
        if is_split or rounded_to != [operand.type.element_type for operand in op.operands]:
            return "is not supported with an algorithm that rounds its operands"
        if algorithm.accumulation_type.width > max(op.result.type.element_type.width, 32):
            return f"is not supported with an algorithm that sums in {algorithm.accumulation_type}"
    return None


def prepare(module: ir.Module) -> None:
    for op in module_ops(module):
        if op.name == "stablehlo.optimization_barrier":
            replace_op(op, *op.operands)
        elif op.name in CHECKED and run_on_integers(op):
            continue
        elif op.name in ("stablehlo.uniform_quantize", "stablehlo.uniform_dequantize"):
            with before(op):
                replace_op(op, _quantized(_dequantized(op.operands[0]), op.result.type))
        elif op.name in CHECKED and has_quant_types(op):
            (run_on_codes if _keeps_codes(op) else _run_on_floats)(op)
    for op in module_ops(module):
        if op.name in _PRODUCTS:
            _widen_operands(op, [op.result.type.element_type] * 2)
            if "algorithm" in op.attributes:
                del op.attributes["algorithm"]
        elif op.name in _REDUCTIONS:
            _widen_operands(op, [result.type.element_type for result in op.results] * 2)
        elif op.name in _OWN:
            with before(op):
                replace_op(op, _OWN[op.name](op))
    for op in nested_ops(module.operation):
        # Upstream would add booleans modulo two.
        if op.name == "stablehlo.add" and type_of(op.result) == "i1":
            with before(op):
                replace_op(op, create("stablehlo.or", op.result.type, list(op.operands)))


def lower(module: ir.Module) -> None:
    run_passes(module, _TO_LINALG)


def _keeps_codes(op: ir.Operation) -> bool:
    """Whether each code of the result is one of an operand's."""
    if op.name in _MOVES:
        return True
    elements = {value.type.element_type for value in (*op.operands, *op.results)}
    if op.name in _REDUCTIONS:
        body = [inner.name for inner in body_of(op).operations]
        return len(elements) == 1 and body[:-1] in (["stablehlo.maximum"], ["stablehlo.minimum"])
    return op.name == "stablehlo.concatenate" and len(elements) == 1


def _run_on_floats(op: ir.Operation) -> None:
    with before(op):
        for position, operand in enumerate(op.operands):
            op.operands[position] = _dequantized(operand)
    if is_quantized(op.result.type):
        retype(op.result, _expressed(op.result.type), _quantized)


def _widen_operands(op: ir.Operation, elements: list[ir.Type]) -> None:
    """Upstream would extend unsigned factors as signed ones, and cannot reduce into a wider type."""
    with before(op):
        for position, (operand, element) in enumerate(zip(op.operands, elements, strict=True)):
            if operand.type.element_type != element:
                wide = tensor_type(operand.type.shape, element)
                op.operands[position] = create("stablehlo.convert", wide, [operand])


def _dequantized(value: ir.Value) -> ir.Value:
    return create("quant.dcast", _expressed(value.type), [value]) if is_quantized(value.type) else value


def _quantized(value: ir.Value, type_: ir.Type) -> ir.Value:
    if not is_quantized(type_):
        return value
    marks = Rounding.ZERO_FIRST.marks if Quantization.of(type_).zeros.any() else {}
    return create("quant.qcast", type_, [value], marks)


def _expressed(quantized: ir.Type) -> ir.Type:
    return tensor_type(quantized.shape, quantized.element_type.expressed_type)


def _batch_norm(op: ir.Operation) -> ir.Value:
    def body(*elements: ir.Value) -> ir.Value:
        x, scale, offset, mean, variance, _ = map(Scalar, elements)
        spread = (variance + op.attributes["epsilon"].value).apply("math.sqrt")
        return (scale * ((x - mean) / spread) + offset).value

    x, loops, feature = op.operands[0], range(op.result.type.rank), [op.attributes["feature_index"].value]
    output = empty_like(x, x.type.element_type)
    [result] = generic(list(op.operands), [output], [loops, *[feature] * 4, loops], body)
    return cast(result, op.result.type.shape)


def _size(op: ir.Operation) -> ir.Value:
    size = build_size(sizes_of(op.operands[0])[op.attributes["dimension"].value])
    return create("tensor.from_elements", op.result.type, [convert(size, "i32")])


# What upstream does not lower.
_OWN: dict[str, Callable[[ir.Operation], ir.Value]] = {
    "stablehlo.batch_norm_inference": _batch_norm,
    "stablehlo.get_dimension_size": _size,
    "stablehlo.dynamic_reshape": lambda op: create("tensor.reshape", op.result.type, list(op.operands)),
}
