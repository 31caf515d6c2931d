"""Gives MLIR functions static arguments, and carries those shapes through their bodies."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline._frontends.common.entries import entry_names
from pipeline._frontends.common.functions import input_names, module_ops
from pipeline._frontends.common.shapes import ANONYMOUS, Shapes, fix_shapes
from pipeline._frontends.mlir.pending import DIMENSIONS
from pipeline._frontends.mlir.torch_values import (
    is_dynamic,
    is_vtensor,
    shape_and_dtype,
    torch_name,
    vtensor_type,
)
from pipeline._tensor_ops.tensor import Shape
from pipeline_ir import signature
from pipeline_ir.build import create, tensor_type
from pipeline_ir.constants import read_constant
from pipeline_ir.context import run_passes
from pipeline_ir.editing import before, replace_op, retype
from pipeline_ir.signature import update_type
from pipeline_ir.sizes import is_ranged
from pipeline_ir.tensors import reshape
from pipeline_ir.traversal import arguments_of, body_of, producer, symbol_name
from pipeline_ir.values import shape_of

_TORCH_CAST, _BUILTIN_CAST = "torch.tensor_static_info_cast", "tensor.cast"
_ELEMENTWISE = ("arith.", "math.", "quant.", hiding.QCAST)
_REFINE_TORCH = "torch-shape-refinement-pipeline,func.func(torch-scalarize-shapes,canonicalize)"
_REFINE_BUILTIN = "func.func(canonicalize,resolve-shaped-type-result-dims,canonicalize)"


def dynamic_entry_points(module: ir.Module) -> list[ir.Operation]:
    entries = signature.entry_points(module)
    return [entry for entry in entries if any(size < 0 for x in arguments_of(entry) for size in _shape(x))]


def specialize_entry_points(module: ir.Module, shapes: Sequence[Shapes]) -> dict[str, dict[str, Shape]]:
    """Each entry point with dynamic arguments becomes one for each of `shapes`.

    A dimension with a range stays dynamic. Returns the shapes of the entry points that have one.
    """
    ranged: dict[str, dict[str, Shape]] = {}
    for function in dynamic_entry_points(module) or (signature.entry_points(module) if shapes else []):
        for name, given in zip(entry_names(symbol_name(function), len(shapes)), shapes or [{}], strict=True):
            fixed = fix_shapes(_declared(function), given)
            copy = function.clone(ip=ir.InsertionPoint(function)).operation
            copy.attributes["sym_name"] = ir.StringAttr.get(name)
            for argument, shape in zip(body_of(copy).arguments, fixed.values(), strict=True):
                pairs = zip(shape, _shape(argument), strict=True)
                known = tuple(old if is_ranged([size]) else size for size, old in pairs)
                if known != _shape(argument):
                    _refine(argument, known)
            update_type(copy)
            ranged |= {name: fixed} if is_ranged(*fixed.values()) else {}
        function.erase()
    return ranged


def forget_dimension_names(module: ir.Module) -> None:
    for function in signature.entry_points(module):
        ports = signature.argument_attributes(function)
        if [port.pop(DIMENSIONS) for port in ports if DIMENSIONS in port]:
            signature.set_argument_attributes(function, ports)


def fixed_shapes(function: ir.Operation) -> dict[str, Shape]:
    """Those of its arguments' dimensions that have no `?`."""
    return {
        name: tuple(size for size in shape if isinstance(size, int))
        for name, shape in _declared(function).items()
    }


def _declared(function: ir.Operation) -> dict[str, list[int | str]]:
    inputs = zip(input_names(function), map(_shape, arguments_of(function)), strict=True)
    declared = {}
    for (name, shape), port in zip(inputs, signature.argument_attributes(function), strict=True):
        symbols = port[DIMENSIONS].value.split() if DIMENSIONS in port else [ANONYMOUS] * len(shape)
        declared[name] = [symbol if size < 0 else size for size, symbol in zip(shape, symbols, strict=True)]
    return declared


def _shape(value: ir.Value) -> Sequence[int]:
    return shape_and_dtype(value)[0] if is_vtensor(value.type) else shape_of(value)


def _refine(value: ir.Value, shape: Sequence[int]) -> None:
    """Gives a tensor of either kind this shape. Its users read a cast to the old type."""
    if is_vtensor(value.type):
        new, cast = vtensor_type(shape, shape_and_dtype(value)[1]), _TORCH_CAST
    else:
        new, cast = tensor_type(shape, value.type.element_type), _BUILTIN_CAST
    retype(value, new, lambda refined, old: create(cast, old, [refined]))


def refine_shapes(module: ir.Module, *, in_torch: bool) -> None:
    """Alternates upstream's shape inference with ours for the ops that it lacks, until neither helps."""
    if not (left := _count_dynamic(module)):
        return
    hiding.hide(module)
    for name in ("torch.bind_symbolic_shape", "torch.symbolic_int"):
        for op in [op for op in module_ops(module) if op.name == name]:
            op.erase()
    while left:
        run_passes(module, _REFINE_TORCH if in_torch else _REFINE_BUILTIN)
        stepped = [_step_over(op) for op in module_ops(module)]
        previous, left = left, _count_dynamic(module)
        if not any(stepped) and left >= previous:
            return


def has_dynamic_shapes(module: ir.Module) -> bool:
    return _count_dynamic(module) > 0


def _count_dynamic(module: ir.Module) -> int:
    return sum(is_dynamic(result) for op in module_ops(module) for result in op.results)


def static_source(value: ir.Value) -> ir.Value:
    cast = producer(value, _TORCH_CAST, _BUILTIN_CAST)
    return cast.operands[0] if cast and not is_dynamic(cast.operands[0]) else value


def _step_over(op: ir.Operation) -> bool:
    if op.name == "func.return":
        for position, operand in enumerate(op.operands):
            op.operands[position] = static_source(operand)
        update_type(op.parent)
        return False
    if op.name == "tensor.reshape":
        op.operands[0] = static_source(op.operands[0])
    if len(op.results) != 1 or not is_dynamic(op.result):
        return False
    operands = [static_source(operand) for operand in op.operands]
    if any(map(is_dynamic, operands)):
        return False
    if op.name == "tensor.reshape" and (sizes := read_constant(operands[1])) is not None:
        with before(op):
            replace_op(op, create(_BUILTIN_CAST, op.result.type, [reshape(operands[0], sizes.tolist())]))
        return True
    if op.name == "tensor.concat":
        shape, axis = operands[0].type.shape, op.attributes["dim"].value
        shape[axis] = sum(operand.type.shape[axis] for operand in operands)
    elif op.name.startswith(_ELEMENTWISE):
        shape = operands[-1].type.shape
    elif "quantize_" in torch_name(op):
        shape = _shape(operands[0])
    else:
        return False
    for position, operand in enumerate(operands):
        op.operands[position] = operand
    _refine(op.result, shape)
    return True
