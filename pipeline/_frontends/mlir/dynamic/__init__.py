"""Rebuilds a linalg function with `?` in its shapes as one on padded tensors, for a range of sizes.

It goes through the old function op by op. Arithmetic on sizes becomes `Size`s, and the rest `Tensor`s.
docs/ranges.md shows the IR before and after.
"""

from collections.abc import Mapping
from functools import partial

from torch_mlir import ir

from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, define_entry, open_entry
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.dynamic.ops import rebuild
from pipeline._frontends.mlir.dynamic.values import Values
from pipeline._tensor_ops.tensor import Shape
from pipeline_errors import CompileError, ModelError
from pipeline_ir import signature
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import arguments_of, body_of, returned_values, symbol_name, top_level_ops


def pad_to_ranges(module: ir.Module, function: ir.Operation, shapes: Mapping[str, Shape]) -> None:
    """Replaces an entry point. `shapes` has one for each of its arguments."""
    define_entry(module, shapes, partial(_define, module, function))
    module.body.operations[len(module.body.operations) - 1].move_before(function)
    function.erase()


def _define(module: ir.Module, old: ir.Operation, sizes: InputSizes) -> None:
    dtypes = [dtype_of(argument.type.element_type) for argument in arguments_of(old)]
    ports = zip(dtypes, sizes.shapes.values(), signature.argument_attributes(old), strict=True)
    with old.location:
        function, inputs = open_entry(module, symbol_name(old), sizes, list(ports))
        values = Values(zip(arguments_of(old), inputs, strict=True))
        for op in top_level_ops(old):
            try:
                with ir.InsertionPoint(body_of(function)), op.location:
                    values.update(zip(op.results, rebuild(op, values), strict=True))
            except (CompileError, ModelError) as error:
                name = "" if op.name == pending.DEFERRED else f"{op.name}: "
                raise type(error)(f"{describe_location(op.location)}: {name}{error}") from None
        results = map(values.tensor, returned_values(old))
        close_entry(function, list(zip(results, signature.result_attributes(old), strict=True)))
