"""Gives each opaque op the code of its plugin's kernel, so that no later pass needs the plugin."""

import operator
from collections.abc import Iterable

import numpy as np
from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import EFFECTS, GRID, PADDED, SPIRV
from pipeline_ir.custom_kernel import Grid, Kernel, OpaqueOp
from pipeline_ir.locations import describe_problems
from pipeline_ir.opaque import opaque_ops, refuse_opaque_ops
from pipeline_ir.values import is_static, size_of
from pipeline_kernels._analysis.custom import is_custom
from pipeline_kernels._kernels.custom.binary import read_binary
from pipeline_kernels._kernels.custom.launch import launch_of, tensors_of
from pipeline_kernels._kernels.custom.translation import to_binary
from pipeline_kernels._options import KernelOptions


def attach_kernels(module: ir.Module, options: KernelOptions) -> None:
    """One error names every op whose kernel is wrong, and every op that has none."""
    made: dict[object, tuple[bytes, tuple[int, int, int]]] = {}
    unclaimed, problems = [], []
    for op in opaque_ops(module.operation):
        kernel = None if PADDED.is_on(op) or is_custom(op) else options.kernels.get(op.name)
        if not kernel and not is_custom(op):
            unclaimed.append(op)
            continue
        try:
            _check_op(op)
            if kernel:
                key = op.name, _signature(op), *op.attributes.items()
                code, grid = made[key] = made.get(key) or _code_and_grid(kernel, op)
                SPIRV.set(op, code)
                GRID.set(op, grid)
            launch_of(op, options.target)
        except CompileError as error:
            problems.append((f"the kernel for {op.name}: {error}", op.location))
    refuse_opaque_ops(unclaimed, describe_problems(problems), options.kernels.names)


def _check_op(op: ir.Operation) -> None:
    if len(op.regions):
        raise CompileError(
            "the op has a region. A pattern must lower it, or put an op without one in its place"
        )
    if EFFECTS.is_on(op) or not len(op.results):
        raise CompileError("the op has effects, or no result that is used. A kernel can only compute results")
    for name, value in tensors_of(op):
        if not is_static(value) or not size_of(value):
            raise CompileError(f"it takes only tensors of a fixed shape that have elements, and not {name}")


def _code_and_grid(kernel: Kernel, op: ir.Operation) -> tuple[bytes, tuple[int, int, int]]:
    view = OpaqueOp.of(op)
    if (code := kernel.ask("code", view)) is None:
        raise CompileError(f"it declines this op, of the type {_signature(op)}")
    return read_binary(to_binary(code, op)).code, _three_axes(kernel.ask("grid", view))


def _signature(op: ir.Operation) -> ir.Type:
    return ir.FunctionType.get([operand.type for operand in op.operands], op.results.types)


def _three_axes(grid: Grid) -> tuple[int, int, int]:
    counts = list(grid) if isinstance(grid, Iterable) else [grid]
    if not 0 < len(counts) <= 3 or not all(
        isinstance(n, int | np.integer) and 0 < n < 1 << 32 for n in counts
    ):
        raise CompileError(f"its grid must be one to three whole numbers of 1 or more, not {grid!r}")
    x, y, z, *_ = *map(operator.index, counts), 1, 1
    return x, y, z
