"""Rebuilds a linalg function with `?` in its shapes as one on padded tensors, for a range of sizes.

It goes through the old function op by op. Arithmetic on sizes becomes `Size`s, and the rest `Tensor`s.
docs/ranges.md shows the IR before and after.
"""

from collections.abc import Mapping
from functools import partial

from torch_mlir import ir

from pipeline._frontends.common.functions import create_function, update_type
from pipeline._frontends.common.ranged_entry import InputSizes, define_entry, shape_attributes
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.dynamic.ops import rebuild
from pipeline._frontends.mlir.dynamic.values import Values
from pipeline._tensor_ops.relayout import packed, unpacked
from pipeline._tensor_ops.tensor import Shape
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build, signature
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.locations import describe_location
from pipeline_ir.sizes import most
from pipeline_ir.traversal import arguments_of, body_of, returned_values, symbol_name, top_level_ops


def pad_to_ranges(module: ir.Module, function: ir.Operation, shapes: Mapping[str, Shape]) -> None:
    """Replaces an entry point. `shapes` has one for each of its arguments."""
    define_entry(module, shapes, partial(_define, module, function))
    module.body.operations[len(module.body.operations) - 1].move_before(function)
    function.erase()


def _define(module: ir.Module, old: ir.Operation, sizes: InputSizes) -> None:
    inputs = list(zip(arguments_of(old), sizes.shapes.values(), strict=True))
    types = [
        build.tensor_type(list(map(most, shape)), argument.type.element_type) for argument, shape in inputs
    ]
    with old.location:
        function = create_function(module, symbol_name(old), types)
    attributes = zip(signature.argument_attributes(old), inputs, strict=True)
    signature.set_argument_attributes(
        function, [known | shape_attributes(shape) for known, (_, shape) in attributes]
    )
    sizes.declare(function)
    values = Values()
    with ir.InsertionPoint(body_of(function)), old.location:
        for (argument, shape), new in zip(inputs, arguments_of(function), strict=False):
            values[argument] = unpacked(new, dtype_of(new.type.element_type), shape)
        for op in top_level_ops(old):
            try:
                with op.location:
                    values.update(zip(op.results, rebuild(op, values), strict=True))
            except (CompileError, ModelError) as error:
                name = "" if op.name == pending.DEFERRED else f"{op.name}: "
                raise type(error)(f"{describe_location(op.location)}: {name}{error}") from None
        results = list(map(values.tensor, returned_values(old)))
        ir.Operation.create("func.return", operands=list(map(packed, results)))
    update_type(function)
    pairs = zip(signature.result_attributes(old), results, strict=True)
    signature.set_result_attributes(
        function, [known | shape_attributes(result.shape) for known, result in pairs]
    )
