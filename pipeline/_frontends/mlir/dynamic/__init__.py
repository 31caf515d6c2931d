"""Rebuilds a linalg function with `?` in its shapes as one on padded tensors, for ranges and measured sizes.

It goes through the old function op by op. Arithmetic on sizes becomes `Size`s, and the rest `Tensor`s.
docs/ranges.md shows the IR before and after.
"""

from collections.abc import Mapping
from functools import partial

from torch_mlir import ir

from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, define_entry, open_entry
from pipeline._frontends.mlir.dynamic.blocks import rebuild_block
from pipeline._frontends.mlir.dynamic.values import Values
from pipeline._tensor_ops.tensor import Shape
from pipeline_ir import signature
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.measured import read_from_ops
from pipeline_ir.traversal import arguments_of, body_of, symbol_name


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
        with ir.InsertionPoint(body_of(function)):
            results = rebuild_block(body_of(old), inputs, Values())
        close_entry(function, list(zip(results, signature.result_attributes(old), strict=True)))
    read_from_ops(function)
