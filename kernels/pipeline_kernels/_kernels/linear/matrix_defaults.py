"""The block that a linear gets on cooperative matrices."""

from dataclasses import replace

from pipeline_ir.layout import power_of_two
from pipeline_kernels._kernels.linear.config import LinearConfig
from pipeline_kernels._kernels.linear.matrix import MatrixConfig
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.sizing import FEW_BLOCKS
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

# A tile's rows and columns, how many tiles lie along the rows, and how many there are.
BLOCKS = (
    (4, 2, 2, 8),
    (2, 2, 4, 8),
    (2, 2, 2, 8),
    (2, 2, 2, 4),
    (2, 1, 2, 4),
    (1, 1, 2, 4),
    (1, 1, 1, 4),
    (1, 1, 4, 4),
)
# Where rows have factors, instructions and not matrices set the pace. The first of these issues the fewest,
# and the second holds the factors of only one row of matrices.
LARGEST_BLOCK, _FLAT_BLOCK = (4, 4, 2, 4), (1, 2, 8, 16)
# For few rows: every subgroup takes them all, and columns of its own.
_LOW_BLOCKS = (2, 2, 1, 4), (2, 1, 1, 4)
# How many vectors of the next slab an invocation holds, for a tile of up to eight matrices.
_VECTORS_IN_FLIGHT = 4
# Staging one element takes about as long as this many products on matrices.
_STAGING_COST = 64
# The registers that an invocation needs for addresses, and to decode.
_SCRATCH = 24


def on_matrices(linears: list[Linear], options: KernelOptions) -> MatrixConfig | None:
    """The block that ends soonest. A large one stages less for each product, but leaves more cores idle."""
    target, partners = options.target, len(linears[0].contractions)

    def deepest(rows: int, columns: int, row_tiles: int, subgroups: int) -> LinearConfig:
        config = MatrixConfig(
            rows=rows,
            columns=max(1, columns // partners),
            row_tiles=row_tiles,
            workgroup=subgroups * target.subgroup,
        ).legal(linears, options)
        if not isinstance(config, MatrixConfig):
            return config
        slab = config.slab(linears[0], target)
        in_flight = _VECTORS_IN_FLIGHT * -(-config.rows * config.columns * partners // 8)
        stage = in_flight * config.workgroup // (slab.lines * slab.iteration_vectors)
        if _registers(replace(config, stage=power_of_two(stage)), linears[0], target) > target.max_registers:
            # The factors of fewer groups may fit.
            stage = min(stage, 2 * slab.group_iterations)
        return replace(config, stage=power_of_two(min(stage, slab.iterations))).legal(linears, options)

    def count(config: MatrixConfig) -> int:
        return sum(int(config.workgroups(linear, target)) for linear in linears)

    def duration(config: MatrixConfig) -> int:
        slab = config.slab(linears[0], target)
        products = slab.height * partners * slab.width
        return -(-count(config) // target.cores) * (products + _STAGING_COST * slab.lines)

    def is_suitable(config: MatrixConfig) -> bool:
        """Large tiles leave room for eight subgroups. As two workgroups, one works while the other waits."""
        is_paired = config.workgroup <= 4 * target.subgroup and count(config) >= 2 * target.cores
        is_busy = config.rows * config.columns * partners <= 8 or is_paired
        return is_busy and all(_registers(config, x, target) <= target.max_registers for x in linears)

    blocks = [LARGEST_BLOCK, *BLOCKS, _FLAT_BLOCK] if linears[0].factor_counts[0] else [*BLOCKS]
    blocks += _LOW_BLOCKS if linears[0].sizes.rows <= FEW_BLOCKS * target.vector_rows else ()
    configs = (config for block in blocks if isinstance(config := deepest(*block), MatrixConfig))
    return min(filter(is_suitable, configs), key=duration, default=None)


def _registers(config: MatrixConfig, linear: Linear, target: Target) -> int:
    """About how many an invocation needs."""
    slab, matrix = config.slab(linear, target), config.slab(linear, target).matrix
    cells = matrix.rows * matrix.columns // target.subgroup
    sums = config.rows * config.columns * len(linear.contractions) * cells
    operand_lines = config.rows * matrix.rows + matrix.columns
    vectors = operand_lines * slab.iteration_vectors / target.subgroup
    vectors += slab.lines * slab.stage * slab.iteration_vectors / config.workgroup
    # Scaling is cheap where an invocation holds only two rows of a matrix. Elsewhere it has part of a column.
    rows = config.rows * (2 if target.scales_matrices else cells)
    factors = rows * linear.factor_counts[0] * slab.stage // slab.run + 2 * cells * linear.is_scaled
    return sums + int(4 * vectors) + factors + _SCRATCH
