"""The `vector` configuration that a linear gets where no tuning says otherwise."""

from dataclasses import replace

from pipeline_ir.blocks import BLOCK
from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import power_of_two
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.contraction import Contraction, steps_per_load, stored_type
from pipeline_kernels._analysis.gathers import block_experts
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.prologue import prologue_of
from pipeline_kernels._analysis.terms import Term, power_of_two_run
from pipeline_kernels._kernels.linear.config import writes_blocks
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.vector import VectorConfig
from pipeline_kernels._kernels.linear.weight_layout import PANEL
from pipeline_kernels._kernels.sizing import lanes_for
from pipeline_kernels._targets import Target

# Drivers run up to so many invocations as one, so a smaller workgroup would leave some idle.
_LEAST_WORKGROUP = 64
# With this many lanes, a load reads 256 contiguous bytes of each panel.
_LEAST_LANES = 4
# Registers for addresses and counters. Blocks of sorted rows take as many again.
_OVERHEAD = 8
_FEW_SUMS, _LONG_LOOP = 16, 8


def vector_config(linears: list[Linear], target: Target, *, packed: bool) -> VectorConfig:
    """An invocation takes more columns, which share its loads of the input, while the device stays full."""
    sizes, tile = linears[0].sizes, _largest_tile(linears, target, packed=packed)
    columns = sizes.batch * sum(linear.sizes.columns for linear in linears) * tile.down
    # With more rows the input outweighs the weights, so more invocations share each load of it.
    across, largest = (PANEL, 4 * target.workgroup) if sizes.rows <= 2 else (2 * PANEL, 2 * target.workgroup)
    iterations, wide = sizes.groups * sizes.depth // tile.depth, tile.columns
    most_lanes = min(power_of_two(iterations), largest // across // tile.down)
    while wide > 1 and columns // wide * most_lanes < target.parallelism // 2:
        wide //= 2
    if writes_blocks(linears):
        across = max(across, BLOCK // wide)
        most_lanes = min(most_lanes, max(1, 2 * largest // across // tile.down))
    least_lanes = min(most_lanes, max(target.workgroup // 2 // across, _LEAST_LANES))
    lanes = max(lanes_for(columns // wide // 4, most_lanes, target), least_lanes)
    workgroup = max(lanes * across * tile.down, _LEAST_WORKGROUP)
    config = replace(tile, columns=wide, across=workgroup // lanes // tile.down, workgroup=workgroup)
    # An f16 that the device cannot convert alone is worth sharing between two loads of the weights.
    is_long = sizes.rows == 1 and iterations >= _LONG_LOOP * lanes and "exact_float16" not in target.features
    group_sums = wide * len(linears[0].contractions) * -(-tile.depth // sizes.depth)
    has_room = (
        group_sums <= 4 <= target.registers - max(_registers(config, linear, target) for linear in linears)
    )
    if is_long and has_room and _table_run(linears[0]) >= 2 * tile.depth:
        return replace(config, depth=2 * tile.depth)
    return config


def _table_run(linear: Linear) -> int:
    """The most steps that share one of the stored numbers in a scale, as a K-quant's block shares its f16."""
    if (scale := linear.contractions[0].scale) is None:
        return 0
    *_, group = point = variables("scale", shape_of(scale))
    leaves = (term.element for term in Term(scale, point).walk(into=lambda _: True) if term.is_leaf)
    runs = (power_of_two_run(leaf, group) for leaf in leaves if leaf and leaf.depends_on(group))
    return max(runs, default=1) * linear.sizes.depth


def _largest_tile(linears: list[Linear], target: Target, *, packed: bool) -> VectorConfig:
    """What fits the registers. With one sum for each load of the input, the loads would take longest."""
    rows, partners = min(linears[0].sizes.rows, target.vector_rows), len(linears[0].contractions)
    depth = min(32, max(steps_per_load(x.right) for linear in linears for x in linear.contractions))
    # Small subgroups pass most of their sums through workgroup memory, which then limits the occupancy.
    sums, first = max(_FEW_SUMS, target.subgroup), linears[0].contractions[0]
    # An input that takes instructions of its own is shared by four columns, at the cost of the rows.
    is_computed = first.product_type == "f32" and (stored_type(first.left) != "f32" or _is_normed(first))
    down = -(-4 * rows // sums) if is_computed else 1
    rows = -(-rows // down)
    # Intel's driver computes all of an iteration's levels before their products, if they take arithmetic.
    is_laborious = rows == 1 and any(
        _has_computed_levels(x) for linear in linears for x in linear.contractions
    )
    columns = power_of_two(min(2 if is_laborious else 4, sums // rows) // partners)
    tile = VectorConfig(rows=rows, down=down, columns=columns, depth=depth, packed_dot=packed)
    while max(_registers(tile, linear, target) for linear in linears) > target.registers:
        if tile.rows > 1 and (tile.columns == 1 or tile.columns * partners <= 2 < tile.rows // 2):
            tile = replace(tile, rows=-(-tile.rows // 2), down=2 * tile.down)
        elif tile.columns > 1:
            tile = replace(tile, columns=tile.columns // 2)
        else:
            break
    return tile


def _has_computed_levels(contraction: Contraction) -> bool:
    """Whether what its scales multiply follows from a code by a polynomial, as in IQ4."""
    terms = Term(contraction.right, variables("level", shape_of(contraction.right))).walk(into=lambda _: True)
    return contraction.scale is not None and any(term.name == "math.fma" for term in terms)


def _is_normed(contraction: Contraction) -> bool:
    """Whether its input is computed from the results of a prologue."""
    results = {result for generic in prologue_of(contraction.op.parent) for result in generic.op.results}
    terms = Term(contraction.left, variables("input", shape_of(contraction.left))).walk(into=lambda _: True)
    return bool(results) and any(term.element and term.element.value in results for term in terms)


def _registers(tile: VectorConfig, linear: Linear, target: Target) -> int:
    """About how many values an invocation holds at once, as drivers' counts bear out."""
    bits = max(bit_width(stored_type(contraction.right)) for contraction in linear.contractions)
    width, groups = tile.columns * len(linear.contractions), -(-tile.depth // linear.sizes.depth)
    # A column has its sums, two words while planes are joined, and each group's tables and factors.
    column = tile.rows + 2 * (bits.bit_count() > 1) + 4 * groups
    if tile.packed_dot:
        if linear.is_scaled and not linear.has_offsets:
            # A driver may leave adding the rows' products to the end.
            column = max(column, 2 * tile.rows + 4)
        column, inputs = column + tile.depth // 4 + linear.has_offsets, tile.depth // 4
    else:
        # It also has the words that were loaded, and four steps of them decoded.
        column += tile.depth * bits // 32 + 4
        if linear.is_scaled and not tile.scales_weights(linear):
            # The sums of a group are done with by the time that its factors are computed.
            column += 1 - 2 * groups
        inputs = tile.rows * (min(width, 4) if linear.product_type == "f32" else tile.depth // 4)
    first = linear.contractions[0]
    norms = len(prologue_of(first.op.parent)) * tile.rows + 3 * _is_normed(first)
    is_sorted = block_experts(first.op.parent) is not None
    # A driver may hold all sorted rows' inputs from one group to the next. Intel's has no room to spare.
    holds_inputs = is_sorted and tile.packed_dot and groups > 1 and tile.rows > 4
    if holds_inputs and target.registers == target.max_registers:
        inputs *= tile.rows
    overhead = 2 * _OVERHEAD if is_sorted else _OVERHEAD
    return width * column + inputs + norms + overhead
