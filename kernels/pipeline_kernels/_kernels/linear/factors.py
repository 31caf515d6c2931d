"""The end of a group: its sums are multiplied by its factors, and added to the tile.

total += sum(x * level) * input_scale * scale + sum(x) * input_scale * offset
"""

import itertools
from collections.abc import Iterable, Sequence

from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import Decoder, as_float
from pipeline_kernels._kernels.linear.tiles import Tile


def input_factors(
    kernel: Kernel, linear: Linear, batch: Index, row: Index, group: Index, total: Reg | None
) -> list[Reg]:
    """Those that a row has of: its scale, and the `total` of its inputs times that."""
    operand = linear.contractions[0].factors.input_scale
    scales = [linear.read(kernel, operand, batch, row, group)] if operand else []
    if total is None:
        return scales
    return [*scales, _multiply(as_float(total), *scales)]


def weight_factors(kernel: Kernel, linear: Linear, batch: Index, column: Index, group: Index) -> list[Reg]:
    """For each partner, a column's scale and any offset."""
    operands = (x for contraction in linear.contractions for x in contraction.factors.of_weights)
    return [linear.read(kernel, operand, batch, column, group) for operand in operands]


def add_group(
    linear: Linear,
    totals: Sequence[Reg],
    sums: Sequence[Reg],
    rows: Iterable[Sequence[Reg]],
    columns: Iterable[Sequence[Reg]],
) -> list[Reg]:
    """`rows` has the `input_factors` of each row of the tile, and `columns` the `weight_factors`."""
    has_scale, weights = linear.contractions[0].factors.input_scale is not None, _by_partner(linear, columns)
    results: list[Reg] = []
    for factors_of_row in rows:
        for scale, *offsets in weights:
            total, product = totals[len(results)], as_float(sums[len(results)])
            product = _multiply(product, *factors_of_row[:has_scale])
            for pair in ((product, scale), *((factors_of_row[-1], offset) for offset in offsets)):
                total = total.builder.apply("math.fma", *pair, total)
            results.append(total)
    return results


def apply_scales(
    kernel: Kernel, tile: Tile, group: Index, totals: Sequence[Reg], sums: Sequence[Reg]
) -> list[Reg]:
    """`add_group` with the factors read from memory. `sums` are in the order of `Tile.group_zeros`."""
    linear = tile.linear
    columns = [weight_factors(kernel, linear, tile.batch, column, group) for column in tile.columns]
    rows = (
        input_factors(kernel, linear, tile.batch, row, group, total)
        for row, total in itertools.zip_longest(tile.rows, sums[len(totals) :])
    )
    return add_group(linear, totals, sums, rows, columns)


def weight_scaler(kernel: Kernel, tile: Tile, group: Index) -> Decoder:
    """Applies the factors to each weight instead, for inputs in f32."""
    columns = (weight_factors(kernel, tile.linear, tile.batch, column, group) for column in tile.columns)
    factors = _by_partner(tile.linear, columns)

    def scaled(level: Reg, scale: Reg, offset: Reg | None = None) -> Reg:
        return _multiply(level, scale) if offset is None else kernel.b.apply("math.fma", level, scale, offset)

    return lambda weights: [
        [scaled(level, *own) for level in levels] for levels, own in zip(weights, factors, strict=True)
    ]


def _by_partner(linear: Linear, columns: Iterable[Sequence[Reg]]) -> list[list[Reg]]:
    """The scale and any offset of each of a row's sums."""
    return [
        [next(factors) for _ in contraction.factors.of_weights]
        for factors in map(iter, columns)
        for contraction in linear.contractions
    ]


def _multiply(value: Reg, scale: Reg | None = None) -> Reg:
    """As one term of a sum, which a driver may fuse."""
    return value if scale is None else value.builder.apply("arith.mulf", value, scale)
