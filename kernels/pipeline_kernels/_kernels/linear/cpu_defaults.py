"""The configuration of a linear on a software driver, whose invocations are the lanes of a CPU's vectors.

A load at different addresses costs many instructions there. So tiles are large, and the lanes share one
operand: a staged input if they lie along the columns, and the weights if they lie along the rows.
"""

import itertools
import math
from typing import NamedTuple

from pipeline_ir.sizes import least
from pipeline_kernels._analysis.contraction import Contraction, is_in_blocks, steps_per_load, stored_type
from pipeline_kernels._kernels.linear.config import LinearConfig, writes_blocks
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.staged import StagedConfig
from pipeline_kernels._kernels.linear.tiled_defaults import needs_tall_tiles
from pipeline_kernels._kernels.sizing import SHORT_TILE, SMALL_PROBLEM, even_share, lanes_for, may_be_few
from pipeline_kernels._targets import Target

# Instructions, fitted to lavapipe's times: a product, an element that each lane loads for itself, one that
# all lanes share, and a result with its epilogue.
_PRODUCT, _OWN_LOAD, _SHARED_LOAD, _RESULT = 3, 36, 13, 50
# What it adds to a weight's load if that is an f16, and what starting a block takes for each vector.
_HALF, _START = 20, 200
# The heights of a tile whose lanes lie along the rows, and its most sums.
_HEIGHTS, _MOST_SUMS = (4, 8), 64


class _Estimate(NamedTuple):
    instructions: float
    config: LinearConfig


def cpu_config(linears: list[Linear], target: Target) -> LinearConfig:
    sizes, simd = linears[0].sizes, target.simd_lanes
    if sizes.rows == 1 or math.prod(sizes) < SMALL_PROBLEM:
        return _small(linears, target)
    estimates = _along_rows(linears, simd)
    if max(linear.sizes.columns for linear in linears) >= 2 * simd:
        estimates.append(_along_columns(linears, target))
    return min(estimates, key=lambda x: x.instructions).config if estimates else _small(linears, target)


def _small(linears: list[Linear], target: Target) -> LinearConfig:
    sizes, first, simd = linears[0].sizes, linears[0].contractions[0], target.simd_lanes
    columns = [linear.sizes.columns for linear in linears]
    # One iteration takes a whole load of weights. One that takes a whole block loads each of its tables once.
    depth = 32 if is_in_blocks(first.right) else max(8, min(16, steps_per_load(first.right)))
    high, wide = even_share(sizes.rows, 4), 4 // len(linears[0].contractions)
    tiles = sizes.batch * -(-sizes.rows // high) * -(-sum(columns) // wide)
    lanes = lanes_for(tiles * 4, sizes.depth // depth // 4, target)
    return RegistersConfig(
        rows=high,
        columns=wide,
        depth=depth if high == 1 else 4,
        lanes=lanes,
        workgroup=simd,
        uniform_rows=max(columns) * lanes >= wide * simd,
    )


def _along_columns(linears: list[Linear], target: Target) -> _Estimate:
    sizes, first, simd = linears[0].sizes, linears[0].contractions[0], target.simd_lanes
    partners = len(linears[0].contractions)
    tallest, wide = target.tile[0], max(1, target.tile[1] // partners)
    if may_be_few(linears[0].extents[1].valid) and not needs_tall_tiles(first):
        tallest = min(tallest, SHORT_TILE)

    def estimate(high: int, workgroup: int) -> _Estimate:
        across = sum(-(-linear.sizes.columns // (wide * workgroup)) for linear in linears)
        vectors = wide * partners * workgroup / simd
        # For each step of the sum: the products, the loads of weights, and the staging.
        step = (_PRODUCT * high + 10 + _decoding(first)) * vectors + 12 * high
        # The epilogue moves every row's sums up for each row that it writes. Decoding costs more still.
        shifts = 0 if needs_tall_tiles(first) else 6 * high
        block = step * sizes.groups * sizes.depth + vectors * (_START + high * (_RESULT + shifts))
        # Each block's sums have to become floats in any case.
        in_blocks = first.factors.input_scale is not None
        config = StagedConfig(
            rows=high, columns=wide, depth=8, workgroup=workgroup, stage=32, float_products=in_blocks
        )
        # The last block may leave the other cores idle.
        return _Estimate((sizes.batch * -(-sizes.rows // high) * across + 1) * block, config)

    shapes = itertools.product(range(1, tallest + 1), [simd << n for n in range(5)])
    return min(itertools.starmap(estimate, shapes), key=lambda x: x.instructions)


def _along_rows(linears: list[Linear], simd: int) -> list[_Estimate]:
    """For an image's layers, which have many rows and few channels. Tiles must divide the columns."""
    sizes, first, partners = linears[0].sizes, linears[0].contractions[0], len(linears[0].contractions)
    is_plain = not (needs_tall_tiles(first) or writes_blocks(linears) or any(x.is_scaled for x in linears))
    columns = [linear.sizes.columns for linear in linears]

    def estimate(high: int, wide: int) -> _Estimate:
        weights = wide * partners
        step = (_PRODUCT * high + _SHARED_LOAD + _decoding(first)) * weights + _OWN_LOAD * high
        # A tile of odd width stores its results one by one.
        block = step * sizes.groups * sizes.depth + high * weights * _RESULT * (1 + wide % 2)
        blocks = sizes.batch * -(-sizes.rows // (high * simd)) * sum(columns) // wide
        config = RegistersConfig(rows=high, columns=wide, depth=4, workgroup=simd, uniform_columns=True)
        return _Estimate((blocks + 1) * block, config)

    return [
        estimate(high, wide)
        for high in _HEIGHTS
        if is_plain and least(linears[0].extents[1].valid) >= high * simd
        for wide in range(1, _MOST_SUMS // high // partners + 1)
        if math.gcd(*columns) % wide == 0
    ]


def _decoding(contraction: Contraction) -> int:
    return _HALF * (stored_type(contraction.right) == "f16")
