"""One dispatch as a program of its own, to check or to time it."""

import functools

import numpy as np
from torch_mlir import ir

from pipeline_ir.attributes import ALLOCATIONS, ROLE, SPLIT_HALVES
from pipeline_ir.attributes.records import Box, Role
from pipeline_ir.build import call, define_function
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array
from pipeline_ir.layout import Layout
from pipeline_ir.ranges import sizes_position
from pipeline_ir.sizes import evaluate
from pipeline_ir.traversal import functions_by_name, producer, returned_values, top_level_ops
from pipeline_kernels._analysis.bindings import span_of, updated_arguments
from pipeline_kernels._analysis.extents import box_of
from pipeline_kernels._analysis.masks import masked
from pipeline_kernels._analysis.variants import selectors_of, set_variants, variants_of
from pipeline_kernels._kernels.selection import select_kernel
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import callees, calls_by_callee
from pipeline_kernels._passes.common.editing import copy
from pipeline_kernels._passes.common.memory import layout_of, row_major
from pipeline_kernels._passes.generate_spirv import generate_spirv
from pipeline_kernels._passes.plan_memory import MemoryPlanner


def isolate(
    module: ir.Module, name: str, options: KernelOptions, sizes: tuple[int, ...], *, with_weights: bool
) -> ir.Module:
    """A module, with its shaders, whose entry point has the dispatch's own arguments and results.

    The dispatch keeps its layouts, so its kernel is the same: copies before and after it convert.
    `with_weights` keeps its constants too, and the arguments in their place are ignored.
    Where it has ranges, it runs at `sizes`, and the results are zeros wherever those do not need them.
    """
    original = calls_by_callee(module)[name]
    with module.context, original.location:
        alone = ir.Module.create()
        dispatch = functions_by_name(module)[name].clone(ir.InsertionPoint(alone.body)).operation
        # Alone, an overflow is a result, and its zeros are compared too.
        for op in top_level_ops(dispatch):
            SPLIT_HALVES.remove(op)
            # So are the rows of empty blocks.
            if ROLE.get(op) == Role.EXPERTS:
                ROLE.set(op, Role.OPERAND)
        wanted = [layout_of(value) for value in (*original.operands, *original.results)]
        layouts: dict[ir.Value, Layout] = {}
        updated = updated_arguments(dispatch).values()

        def convert(value: ir.Value, layout: Layout, *, always: bool = False, box: Box = ()) -> ir.Value:
            partial_axes = {axis: extent.at(sizes) for axis, extent in enumerate(box) if not extent.is_whole}
            if layouts.setdefault(value, row_major(value)) == layout and not always and not partial_axes:
                return value
            with ir.InsertionPoint(alone.body):
                function = define_function(
                    f"copy_{len(layouts)}", [value.type], lambda x: [masked(copy(x), partial_axes, 0)]
                )
            select_kernel(function, options)
            (result,) = call(function, [value])
            layouts[result] = layout
            return result

        def body(*arguments: ir.Value) -> list[ir.Value]:
            layouts.update({argument: row_major(argument) for argument in arguments})
            operands = []
            for n, (argument, operand) in enumerate(zip(arguments, original.operands, strict=True)):
                if with_weights and (constant := producer(operand, "arith.constant")):
                    operands.append(constant.clone().result)
                    layouts[operands[-1]] = wanted[n]
                elif n == sizes_position(dispatch):
                    operands.append(make_constant(np.array(sizes, np.int32)))
                    layouts[operands[-1]] = wanted[n]
                else:
                    operands.append(convert(argument, wanted[n], always=n in updated))
            results = call(dispatch, operands)
            layouts.update(zip(results, wanted[len(operands) :], strict=False))
            pairs = zip(results, returned_values(dispatch), strict=True)
            return [convert(result, row_major(result), box=box_of(inner)) for result, inner in pairs]

        with ir.InsertionPoint(alone.body):
            entry = define_function(
                "main", [operand.type for operand in original.operands], body, visibility="public"
            )
        if options.tuning:
            select_kernel(dispatch, options)
        taken = zip(variants_of(dispatch), selectors_of(dispatch), strict=True)
        set_variants(dispatch, [variant for variant, selector in taken if evaluate(selector, sizes)])
        functions, planner = functions_by_name(alone), MemoryPlanner(options.target)
        planner.plan([entry], callees(functions), layouts)
        ALLOCATIONS.set(alone.operation, tuple(planner.allocations))
        generate_spirv.run(alone, options)
    return alone


def can_isolate(dispatch: ir.Operation) -> bool:
    """Not if it updates a span of a tensor, which is right only with the dispatches for the other spans."""
    return not any(span_of(dispatch, argument) for argument in updated_arguments(dispatch).values())


def needed_elements(dispatch: ir.Operation, sizes: tuple[int, ...]) -> list[Array]:
    """For each result, whether a call at these sizes needs each element."""
    flags = ([extent.at(sizes).as_array() for extent in box_of(x)] for x in returned_values(dispatch))
    return [functools.reduce(np.logical_and.outer, by_axis, np.array(True)) for by_axis in flags]
