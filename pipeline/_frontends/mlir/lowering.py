"""From any mix of the torch dialect and upstream's, down to the IR that the `imported` phase promises."""

from collections.abc import Sequence
from functools import partial

from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline._frontends.common.functions import functions, module_ops, remove_unused_ops
from pipeline._frontends.common.in_place import update_in_place
from pipeline._frontends.common.outlining import outline_kept_ops
from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.mlir import boundary, pending
from pipeline._frontends.mlir.changed_inputs import legalize_mutable_inputs
from pipeline._frontends.mlir.dialects import lower_tosa
from pipeline._frontends.mlir.dialects.attributes import settle_attributes
from pipeline._frontends.mlir.dynamic import pad_to_ranges
from pipeline._frontends.mlir.legality import check_legal, refuse_unknown_elements, with_refusals
from pipeline._frontends.mlir.ml_program import legalize_globals
from pipeline._frontends.mlir.odd_widths import widen_odd_integers
from pipeline._frontends.mlir.opaque_ops import adopt_opaque_ops, lower_unsized_ops, unsized_ops
from pipeline._frontends.mlir.scalar_ports import legalize_ports
from pipeline._frontends.mlir.scatter_loops import raise_scatter_loops
from pipeline._frontends.mlir.stablehlo import lower_stablehlo
from pipeline._frontends.mlir.stablehlo.spellings import unpack_tuples
from pipeline._frontends.mlir.static_shapes import (
    dynamic_entry_points,
    fixed_shapes,
    forget_dimension_names,
    refine_shapes,
    specialize_entry_points,
)
from pipeline._frontends.mlir.tm_tensor import legalize_tm_tensor
from pipeline._frontends.mlir.torch_dialect import lower_torch_dialect
from pipeline._frontends.mlir.torch_values import is_dynamic, is_vtensor, literal, shape_and_dtype
from pipeline_errors import ModelError
from pipeline_ir import signature
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.control import graph_ops
from pipeline_ir.editing import before, replace_op
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import (
    arguments_of,
    functions_by_name,
    nested_ops,
    returned_values,
    symbol_name,
)

_LOADED = (ir.DenseElementsAttr, ir.IntegerAttr, ir.FloatAttr, ir.BoolAttr)


def lower_mlir(module: ir.Module, shapes: Sequence[Shapes], *, may_stay_dynamic: bool = False) -> None:
    """After `inline_calls`."""
    for function in functions(module):
        unpack_tuples(function)
    adopt_opaque_ops(module)
    legalize_ports(module)
    widen_odd_integers(module)
    raise_scatter_loops(module)
    legalize_mutable_inputs(module)
    legalize_globals(module)
    dynamic = may_stay_dynamic and not shapes and bool(dynamic_entry_points(module))
    ranged = {} if dynamic else specialize_entry_points(module, shapes)
    forget_dimension_names(module)
    refuse_unknown_elements(module)
    settle_attributes(module)
    with with_refusals(module):
        _lower_to_linalg(module, stays_dynamic=dynamic)
        while not dynamic and lower_unsized_ops(module):
            _lower_plugin_ops(module)
    dynamic |= may_stay_dynamic and not ranged and bool(unsized_ops(module))
    opened = filter(partial(_has_open_sizes, may_stay=dynamic), signature.entry_points(module))
    unsized = {symbol_name(function): fixed_shapes(function) for function in opened} | ranged
    check_legal(module, dynamic=dynamic or bool(unsized))
    if unsized:
        for name, inputs in unsized.items():
            pad_to_ranges(module, functions_by_name(module)[name], inputs)
        remove_unused_ops(module)
        check_legal(module)
    outline_kept_ops(module)


def lower_for_padding(module: ir.Module) -> None:
    """Ops on `?` whose ranges only the caller knows. Some are deferred, for its `rebuild_block`."""
    with with_refusals(module):
        _lower_plugin_ops(module)
    check_legal(module, dynamic=True)


def _lower_plugin_ops(module: ir.Module) -> None:
    """What a lowering has built gets the steps that a file's own ops do."""
    widen_odd_integers(module)
    raise_scatter_loops(module)
    refuse_unknown_elements(module)
    settle_attributes(module)
    _lower_to_linalg(module, stays_dynamic=False)


def _has_open_sizes(function: ir.Operation, *, may_stay: bool) -> bool:
    """Even one of fixed sizes may have some: the data's, or where upstream infers none, as in a loop."""
    ops = graph_ops(function)
    has_unknown = not may_stay and any(is_dynamic(result) for op in ops for result in op.results)
    return has_unknown or any(map(pending.is_deferred, ops))


def _lower_to_linalg(module: ir.Module, *, stays_dynamic: bool) -> None:
    """An op that cannot be lowered stays, or leaves a refusal in its place."""
    boundary.record_port_types(module)
    lower_stablehlo(module, stays_dynamic=stays_dynamic)
    lower_tosa(module)
    _load_weights(module)
    if _is_in_torch_dialect(module):
        lower_torch_dialect(module, stays_dynamic=stays_dynamic)
    refine_shapes(module, in_torch=False)
    legalize_tm_tensor(module)
    update_in_place(module)
    boundary.drop_signs(module)
    boundary.expose_storage_types(module)
    hiding.reveal(module)
    remove_unused_ops(module)


def _is_in_torch_dialect(module: ir.Module) -> bool:
    ports = (
        port for function in functions(module) for port in arguments_of(function) + returned_values(function)
    )
    has_torch_ops = any(op.name.startswith(("torch.", "torch_c.")) for op in module_ops(module))
    return has_torch_ops or any(is_vtensor(port.type) for port in ports)


def _load_weights(module: ir.Module) -> None:
    """Resources become dense constants, which every later phase reads without a copy."""
    for op in nested_ops(module.operation):
        if op.name not in ("arith.constant", "torch.vtensor.literal"):
            continue
        attribute = op.attributes["value"]
        if op.name == "arith.constant" and isinstance(attribute, _LOADED):
            continue
        try:
            array = read_attribute(attribute)
        except ModelError as error:
            raise ModelError(f"{describe_location(op.location)}: {error}") from None
        if op.name == "arith.constant":
            op.attributes["value"] = make_attribute(array)
        else:
            with before(op):
                replace_op(op, literal(array.view(shape_and_dtype(op.result)[1])))
