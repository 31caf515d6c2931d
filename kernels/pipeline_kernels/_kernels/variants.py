"""Launches the linears of a dispatch in the variant that its configuration names, and keeps that legal."""

from dataclasses import replace

from pipeline_errors import CompileError
from pipeline_kernels._analysis.contraction import Sizes
from pipeline_kernels._emit.kernel import MAX_LOOP_STEPS, Kernel
from pipeline_kernels._kernels import linear, matrix, staged
from pipeline_kernels._kernels.config import MATRIX, REGISTERS, STAGED, Config
from pipeline_kernels._kernels.tiles import Linear
from pipeline_kernels._options import Options

_MAX_SIDE, _MAX_TILE, _MAX_PRODUCTS = 64, 512, 2048
# A float holds the sum of this many products of bytes exactly.
_EXACT_FLOAT_STEPS = 1024


_VARIANTS = {REGISTERS: linear, STAGED: staged, MATRIX: matrix}


def emit_linears(kernel: Kernel, config: Config) -> None:
    b, linears, variant = kernel.b, Linear.all_in(kernel.function), _VARIANTS[config.variant]
    counts = [variant.workgroups(each, config, kernel.target) for each in linears]
    with kernel.launch(sum(counts), config.workgroup) as (workgroup, local):
        for each, count in zip(linears, counts, strict=True):
            with b.when(b.within(workgroup, count)):
                variant.emit_tiles(kernel, each, config, b.bind(b.index(workgroup), count), local)
            workgroup -= count


def legalize(config: Config, linears: list[Linear], options: Options) -> Config:
    """The nearest configuration that the problem and the target allow."""
    target, first = options.target, linears[0].contractions[0]
    workgroup = _power_of_two(min(config.workgroup, target.max_workgroup_size))
    columns = max(1, min(config.columns, _MAX_SIDE, max(each.sizes.columns for each in linears)))
    config = replace(
        config,
        rows=max(1, min(config.rows, _MAX_SIDE, first.sizes.rows, _MAX_TILE // columns)),
        columns=columns,
        depth=max(1, min(config.depth, _MAX_SIDE, first.sizes.depth)),
        lanes=_power_of_two(min(config.lanes, workgroup)),
        workgroup=workgroup,
        row_tiles=_power_of_two(min(config.row_tiles, workgroup)),
        packed_dot=config.packed_dot and first.is_int8 and "int8_dot" in target.features,
        narrow_indices=config.narrow_indices and "int16" in target.features,
    )
    if config.variant == MATRIX and (legal := _as_matrix(config, linears, options)):
        return legal
    if config.variant == STAGED and (legal := _as_staged(config, linears, options)):
        return legal
    return _in_registers(
        replace(config, variant=REGISTERS, row_tiles=1, stage=1, float_products=False), first.sizes
    )


def _as_matrix(config: Config, linears: list[Linear], options: Options) -> Config | None:
    target, first = options.target, linears[0].contractions[0]
    if not matrix.is_allowed(first, options) or config.workgroup < target.subgroup:
        return None
    rows, columns, stage = (max(1, min(size, 4)) for size in (config.rows, config.columns, config.stage))
    row_tiles = min(config.row_tiles, config.workgroup // target.subgroup)
    config = Config(
        rows, columns, 1, 1, config.workgroup, MATRIX, row_tiles, stage, narrow_indices=config.narrow_indices
    )
    block = matrix.Block.of(linears[0], config, target)
    turns = first.sizes.groups * -(-first.sizes.depth // block.matrix.depth)
    steps = turns * (4 + 2 * (block.height + block.width) // config.workgroup)
    return config if block.shared_bytes <= target.max_shared_memory and steps <= MAX_LOOP_STEPS else None


def _as_staged(config: Config, linears: list[Linear], options: Options) -> Config | None:
    first, target = linears[0].contractions[0], options.target
    sizes, in_floats = first.sizes, config.float_products and first.is_int8 and not config.packed_dot
    per_group, rest = divmod(sizes.depth, config.depth)
    turns = sizes.groups * per_group
    fitting = target.max_shared_memory // max(1, staged.bytes_per_turn(linears, config, target.bundle))
    stage = min(
        max(1, config.stage), turns, fitting, _EXACT_FLOAT_STEPS // config.depth if in_floats else turns
    )
    if first.scale is not None:
        stage = 0 if rest else stage // per_group * per_group
    elif stage:
        stage = -(-turns // -(-turns // stage))
    across = config.workgroup // config.row_tiles
    # Each turn is a step of the sum's loop, and a few of the loops that fill the stage.
    steps = turns * (5 + config.rows // across + config.columns // config.row_tiles) + sizes.groups * rest
    if not stage or config.square_grid or steps > MAX_LOOP_STEPS:
        return None
    return replace(config, lanes=1, uniform_rows=False, stage=stage, float_products=in_floats)


def _in_registers(config: Config, sizes: Sizes) -> Config:
    """A very long sum takes longer turns on a smaller tile, to stay within the steps that a loop may take."""
    rows, columns, depth = config.rows, config.columns, config.depth
    while sizes.groups * (sizes.depth // depth + sizes.depth % depth + 1) > MAX_LOOP_STEPS:
        if depth == sizes.depth or depth >= _MAX_PRODUCTS:
            raise CompileError(f"a sum of {sizes.groups * sizes.depth} products is too long for one kernel")
        depth = min(depth * 2, sizes.depth)
        while depth * rows * columns > _MAX_PRODUCTS:
            rows, columns = (rows // 2, columns) if rows > 1 else (rows, columns // 2)
    return replace(config, rows=rows, columns=columns, depth=depth)


def _power_of_two(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1
