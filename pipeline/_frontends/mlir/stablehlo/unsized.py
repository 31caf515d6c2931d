"""A function that keeps its `?`. The tensor ops take those only elementwise, so upstream lowers the rest."""

import operator
from collections.abc import Callable

from torch_mlir import ir

from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.dialects.broadcasts import assert_full_size
from pipeline._frontends.mlir.stablehlo import scalars
from pipeline._frontends.mlir.stablehlo.node import enum, is_complex, name_of, title_of
from pipeline._frontends.mlir.stablehlo.walk import has_lowering, lower_in_place
from pipeline._frontends.mlir.torch_values import is_dynamic
from pipeline_ir.build import convert, create, tensor_type
from pipeline_ir.constants import read_attribute
from pipeline_ir.control import graph_ops
from pipeline_ir.editing import before, rename, replace_op
from pipeline_ir.opaque import element_types
from pipeline_ir.sizes import Dim, Size
from pipeline_ir.sizes.dynamic import build_size, sizes_of
from pipeline_ir.traversal import nested_ops
from pipeline_ir.values import is_tensor, type_of

UPSTREAM_PASS = "stablehlo-legalize-to-linalg"
_MOVES = """broadcast_in_dim concatenate dynamic_broadcast_in_dim dynamic_slice dynamic_update_slice
    gather pad reshape reverse slice transpose"""
_PRODUCTS, _REDUCTIONS = ("convolution", "dot", "dot_general"), ("reduce", "reduce_window")
_UPSTREAM = (*_MOVES.split(), *_PRODUCTS, *_REDUCTIONS)
# What upstream is known to lower rightly in a reduction's region.
_IN_REGIONS = (
    "add",
    "and",
    "compare",
    "constant",
    "maximum",
    "minimum",
    "multiply",
    "or",
    "return",
    "select",
)
_SHAPED = ("stablehlo.dynamic_broadcast_in_dim", "stablehlo.dynamic_reshape")
_EXPANDING = "known_expanding_dimensions"
_ARITHMETIC = {"add": operator.add, "multiply": operator.mul, "subtract": operator.sub}


def lower_unsized(function: ir.Operation) -> None:
    """Leaves the ops for `UPSTREAM_PASS`. JAX's shape assertions are dropped. Callers must meet them."""
    for op in graph_ops(function):
        if name_of(op) == "@shape_assertion":
            op.erase()
    _spell_out_shapes(function)
    for op in filter(has_lowering, graph_ops(function)):
        if not _suits_tensor_ops(op):
            _prepare(op)
    lower_in_place(function, lambda op: has_lowering(op) and _suits_tensor_ops(op))


def _suits_tensor_ops(op: ir.Operation) -> bool:
    if name_of(op) in scalars.NAMES or name_of(op).startswith(("chlo.broadcast_", "batch_norm")):
        return True
    return not any(map(is_dynamic, (*op.operands, *op.results))) or scalars.element_function(op) is not None


def _prepare(op: ir.Operation) -> None:
    name, (operands, results) = name_of(op), element_types(op)
    is_plain = all(
        name_of(x) in _IN_REGIONS and enum(x, "compare_type") != "TOTALORDER" for x in nested_ops(op)[:-1]
    )
    if name not in (*_UPSTREAM, *_OWN) or not is_plain or any(map(is_complex, operands + results)):
        pending.refuse(
            op, f"{title_of(op)} is not supported on dynamic dimensions: give them sizes with --shape"
        )
    elif name in _OWN:
        with before(op):
            replace_op(op, _OWN[name](op))
    elif name in _PRODUCTS:
        _widen_operands(op, results * 2)
        if "algorithm" in op.attributes:
            del op.attributes["algorithm"]
    elif name in _REDUCTIONS:
        _widen_operands(op, results * 2)
        # Upstream would add booleans modulo two.
        for inner in nested_ops(op):
            if inner.name == "stablehlo.add" and type_of(inner.result) == "i1":
                rename(inner, "stablehlo.or")


def _widen_operands(op: ir.Operation, elements: list[ir.Type]) -> None:
    """Upstream would extend unsigned factors as signed ones, and cannot reduce into a wider type."""
    with before(op):
        for position, (operand, element) in enumerate(zip(op.operands, elements, strict=True)):
            if operand.type.element_type != element:
                wide = tensor_type(operand.type.shape, element)
                op.operands[position] = create("stablehlo.convert", wide, [operand])


def _size(op: ir.Operation) -> ir.Value:
    size = build_size(sizes_of(op.operands[0])[op.attributes["dimension"].value])
    return create("tensor.from_elements", op.result.type, [convert(size, "i32")])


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


# What upstream does not lower.
_OWN: dict[str, Callable[[ir.Operation], ir.Value]] = {
    "get_dimension_size": _size,
    "dynamic_reshape": lambda op: create("tensor.reshape", op.result.type, list(op.operands)),
}
