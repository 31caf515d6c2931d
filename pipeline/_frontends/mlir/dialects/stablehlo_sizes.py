"""StableHLO computes dynamic sizes as tensors, so its own passes carry the arguments' sizes through it."""

import operator
from functools import cache

from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.common.functions import functions
from pipeline._frontends.mlir.dialects.broadcasts import assert_full_size
from pipeline._frontends.mlir.dialects.control_flow import convert_to_scf
from pipeline._frontends.mlir.torch_values import is_dynamic
from pipeline_ir.build import create, tensor_type
from pipeline_ir.constants import read_attribute
from pipeline_ir.context import run_passes
from pipeline_ir.control import graph_ops
from pipeline_ir.editing import before, replace_op
from pipeline_ir.sizes import Dim, Size
from pipeline_ir.sizes.dynamic import build_size, sizes_of
from pipeline_ir.traversal import arguments_of, nested_ops, top_level_ops
from pipeline_ir.values import is_tensor

_REFINE = (
    "stablehlo-refine-shapes,func.func(stablehlo-canonicalize-dynamism,stablehlo-check-shape-assertions)"
)
_SHAPED = ("stablehlo.dynamic_broadcast_in_dim", "stablehlo.dynamic_reshape")
_EXPANDING = "known_expanding_dimensions"
_ARITHMETIC = {"add": operator.add, "multiply": operator.mul, "subtract": operator.sub}
_register_passes = cache(_stablehlo.register_stablehlo_passes)


def settle_sizes(module: ir.Module) -> None:
    """Where the arguments keep a `?`, JAX's shape assertions are dropped. Callers must meet them."""
    for function in functions(module):
        ops = nested_ops(function)
        if any(map(is_dynamic, arguments_of(function))):
            for op in filter(_is_assertion, ops):
                op.erase()
            convert_to_scf(function)
            _spell_out_shapes(function)
        elif any(is_dynamic(result) for op in ops for result in op.results):
            _refine(function, module)
            continue
        module.body.append(function)  # As `_refine` does, which keeps their order.


def _spell_out_shapes(function: ir.Operation) -> None:
    """A shape that follows from sizes alone becomes arithmetic on them, which ranges and rewrites read."""
    known: dict[ir.Value, list[Dim]] = {}
    for op in graph_ops(function):
        if op.name in _SHAPED and op.operands[1] in known:
            with before(op):
                if op.name == "stablehlo.dynamic_broadcast_in_dim":
                    _forbid_stretching(op, known[op.operands[1]])
                sizes = [build_size(size) for size in known[op.operands[1]]]
                op.operands[1] = create("tensor.from_elements", tensor_type([len(sizes)], "index"), sizes)
        elif len(op.results) == 1 and _may_be_shape(op.result) and (found := _evaluate(op, known)):
            known[op.result] = found


def _forbid_stretching(broadcast: ir.Operation, shape: list[Dim]) -> None:
    """Upstream lowers it only where it is told, of each `?`, whether that expands."""
    attributes, sizes = broadcast.attributes, sizes_of(broadcast.operands[0])
    expanding = list(attributes[_EXPANDING]) if _EXPANDING in attributes else []
    kept = [dim for dim, size in enumerate(sizes) if isinstance(size, Size) and dim not in expanding]
    for dim in kept:
        assert_full_size(sizes[dim], shape[attributes["broadcast_dimensions"][dim]])
    attributes["known_nonexpanding_dimensions"] = ir.DenseI64ArrayAttr.get(kept)


def _may_be_shape(value: ir.Value) -> bool:
    is_list = is_tensor(value) and value.type.rank <= 1 and value.type.has_static_shape
    return is_list and str(value.type.element_type) in ("i32", "i64")


def _evaluate(op: ir.Operation, known: dict[ir.Value, list[Dim]]) -> list[Dim] | None:
    name = op.name.removeprefix("stablehlo.")
    if name == "constant":
        return [*map(int, read_attribute(op.attributes["value"]).flat)]
    if name == "get_dimension_size":
        return [sizes_of(op.operands[0])[op.attributes["dimension"].value]]
    if not all(operand in known for operand in op.operands):
        return None
    operands = [known[operand] for operand in op.operands]
    if name in ("concatenate", "convert", "reshape"):
        return [size for shape in operands for size in shape]
    return list(map(_ARITHMETIC[name], *operands)) if name in _ARITHMETIC else None


def _refine(function: ir.Operation, module: ir.Module) -> None:
    """The passes take a module of one function, and see through no op of another dialect."""
    for op in top_level_ops(function):
        if op.name == "tensor.cast":
            with before(op):
                # Of StableHLO's ops that may change nothing, this one takes every type.
                order = {"permutation": ir.DenseI64ArrayAttr.get(list(range(op.result.type.rank)))}
                replace_op(op, create("stablehlo.transpose", op.result.type, list(op.operands), order))
    _register_passes()
    alone = ir.Module.create()
    alone.body.append(function)
    run_passes(alone, _REFINE)
    module.body.append(alone.body.operations[0])


def _is_assertion(op: ir.Operation) -> bool:
    return op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == "shape_assertion"
