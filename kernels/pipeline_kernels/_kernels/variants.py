"""Launches the linears of a dispatch in the variant that its configuration names, and keeps that legal."""

from dataclasses import replace

from pipeline_errors import CompileError
from pipeline_kernels._emit.kernel import MAX_LOOP_STEPS, Kernel
from pipeline_kernels._kernels import linear as in_registers
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.tiles import Linear
from pipeline_kernels._options import Options

_MAX_TILE, _MAX_PRODUCTS = 1024, 8192


def emit_linears(kernel: Kernel, config: Config) -> None:
    b, linears = kernel.b, Linear.all_in(kernel.function)
    counts = [in_registers.workgroups(each, config) for each in linears]
    with kernel.launch(sum(counts), config.workgroup) as (workgroup, local):
        for linear, count in zip(linears, counts, strict=True):
            with b.when(b.within(workgroup, count)):
                in_registers.emit_tiles(kernel, linear, config, b.bind(b.index(workgroup), count), local)
            workgroup -= count


def legalize(config: Config, linears: list[Linear], options: Options) -> Config:
    """The nearest configuration that the problem and the target allow."""
    target, first = options.target, linears[0].contractions[0]
    sizes = first.sizes
    workgroup = _power_of_two(min(config.workgroup, target.max_workgroup_size))
    lanes = _power_of_two(min(config.lanes, workgroup))
    columns = max(1, min(config.columns, 64, max(each.sizes.columns for each in linears)))
    rows = max(1, min(config.rows, sizes.rows, _MAX_TILE // columns))
    depth = max(1, min(config.depth, sizes.depth))
    while sizes.groups * (sizes.depth // depth // lanes + sizes.depth % depth + 1) > MAX_LOOP_STEPS:
        if depth == sizes.depth or depth * rows * columns > _MAX_PRODUCTS and rows * columns == 1:
            raise CompileError(f"a sum of {sizes.groups * sizes.depth} products is too long for one kernel")
        depth = min(depth * 2, sizes.depth)
        if depth * rows * columns > _MAX_PRODUCTS:
            rows, columns = (rows // 2, columns) if rows > 1 else (rows, max(1, columns // 2))
    return replace(
        config,
        rows=rows,
        columns=columns,
        depth=depth,
        lanes=lanes,
        workgroup=workgroup,
        packed_dot=config.packed_dot and first.is_int8 and "int8_dot" in target.features,
        narrow_indices=config.narrow_indices and "int16" in target.features,
    )


def _power_of_two(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1
