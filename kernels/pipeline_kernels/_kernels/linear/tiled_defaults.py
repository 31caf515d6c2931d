"""The configuration of a linear of many rows, on a GPU that has no matrices for it."""

import math

from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import power_of_two
from pipeline_kernels._analysis.contraction import Contraction, is_in_blocks, stored_type
from pipeline_kernels._analysis.window import line_width
from pipeline_kernels._kernels.linear.config import TileConfig
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.staged import StagedConfig, may_round
from pipeline_kernels._kernels.linear.staged_loop import UNROLLED_PRODUCTS
from pipeline_kernels._kernels.sizing import even_share, lanes_for
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

# The rows and the columns of the smallest tile, and of the smallest block of tiles.
_SIDE, _LEAST_BLOCK = 4, 32
# A scaled tile takes about so many registers for each sum: its total, its group's sum, and operands.
_SCALED_REGISTERS = 3


def tiled_config(linears: list[Linear], options: KernelOptions) -> TileConfig:
    target, first = options.target, linears[0].contractions[0]
    is_scaled = any(linear.is_scaled for linear in linears)
    scaled_rows = power_of_two(target.registers // _SCALED_REGISTERS) // _SIDE
    largest = (scaled_rows, _SIDE) if is_scaled else target.tile
    is_large = _tiles(linears, *largest) >= target.parallelism
    # A target that prefers still smaller tiles gets those.
    small = min(target.tile[0], _SIDE), min(target.tile[1], _SIDE)
    high, wide = largest if is_large else small
    is_square = min(linears[0].sizes.rows, _columns(linears)) >= _LEAST_BLOCK
    if not is_square or _tiles(linears, high, wide) * 8 < target.parallelism:
        return _in_registers(linears, target, *small, square_grid=False)
    # Where workgroup memory is no faster than the cache, it still pays to decode each weight only once.
    if target.stages_tiles or is_scaled or needs_tall_tiles(first):
        return _staged(linears, options, high, wide, is_large=is_large)
    # A workgroup's tiles then share their weights in the cache, as they do their input.
    return _in_registers(linears, target, high, wide, square_grid=True)


def _staged(
    linears: list[Linear], options: KernelOptions, high: int, wide: int, *, is_large: bool
) -> StagedConfig:
    target, sizes, partners = options.target, linears[0].sizes, len(linears[0].contractions)
    # Partners take their room from the rows, so that an invocation writes whole words of bytes.
    high, across = max(1, high // partners), 16 // partners if is_large else 8
    workgroup = 2 * target.workgroup if is_large else 64 * partners
    row_tiles = min(workgroup // across, power_of_two(-(-sizes.rows // high) * 2 - 1))
    packed, in_halves = _is_packed(linears, target), target.half_products and may_round(linears, options)
    depth = _packed_depth(linears) if packed else 8 if in_halves else 4
    scaled_steps = max(sizes.depth, UNROLLED_PRODUCTS // (high * wide * partners))
    return StagedConfig(
        rows=high,
        columns=wide,
        depth=depth,
        workgroup=max(64, row_tiles * across),
        row_tiles=row_tiles,
        stage=scaled_steps // depth if any(linear.is_scaled for linear in linears) else 4,
        packed_dot=packed,
        float_products=not packed,
        half_products=in_halves,
    )


def _in_registers(
    linears: list[Linear], target: Target, high: int, wide: int, *, square_grid: bool
) -> RegistersConfig:
    sizes, first, packed = linears[0].sizes, linears[0].contractions[0], _is_packed(linears, target)
    # Where a tile may pass the end of an image's line, or the last row, each row keeps its own address.
    if target.has_few_registers and not linears[0].is_scaled and (packed or sizes.groups > 1):
        line = line_width(first.left) if sizes.groups > 1 else sizes.rows
        # On a small image, a shorter tile also leaves less of its workgroup idle.
        high = max(1, high // 2 if packed and line < 2 * high else high - bool(line % high))
    high = even_share(sizes.rows, high)
    depth = _packed_depth(linears) if packed else 4 if sizes.depth % 8 == 4 else 8
    return RegistersConfig(
        rows=high,
        columns=wide // len(linears[0].contractions),
        depth=depth,
        lanes=lanes_for(_tiles(linears, high, wide), sizes.groups * sizes.depth // depth // 2, target),
        workgroup=target.workgroup,
        packed_dot=packed,
        square_grid=square_grid,
    )


def _columns(linears: list[Linear]) -> int:
    return sum(linear.sizes.columns * len(linear.contractions) for linear in linears)


def _tiles(linears: list[Linear], high: int, wide: int) -> int:
    return linears[0].sizes.batch * -(-linears[0].sizes.rows // high) * -(-_columns(linears) // wide)


def _is_packed(linears: list[Linear], target: Target) -> bool:
    return linears[0].contractions[0].is_int8 and target.has_fast_dot


def _packed_depth(linears: list[Linear]) -> int:
    """Steps that fill no iteration are taken one at a time, so this divides the groups where it can."""
    steps = math.gcd(*(linear.sizes.depth for linear in linears))
    return next((depth for depth in (16, 24, 20, 12, 28, 8, 4) if steps % depth == 0), 16)


def fills_device(linears: list[Linear], target: Target) -> bool:
    """Whether there are enough of the smallest tiles."""
    return math.prod(linears[0].sizes[:2]) * _columns(linears) >= target.parallelism * _SIDE**2


def needs_tall_tiles(contraction: Contraction) -> bool:
    """Whether its weights take so long to decode that each should serve as many rows as it can."""
    return is_in_blocks(contraction.right) or bit_width(stored_type(contraction.right)) < 8
