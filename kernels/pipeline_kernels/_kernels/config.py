"""The choices that shape a tuned kernel.

A kernel is a function of its problem, one of these, and the target.
"""

from dataclasses import dataclass

REGISTERS, STAGED, MATRIX = "registers", "staged", "matrix"


@dataclass(frozen=True)
class Config:
    # One invocation's tile of the result, or under MATRIX one subgroup's tile in whole matrices.
    rows: int = 1
    columns: int = 1
    # How many steps of the sum one turn of the loop takes.
    depth: int = 4
    # How many invocations share one tile, or one row, by splitting its sum.
    lanes: int = 1
    workgroup: int = 64
    # Where a tile's operands come from: straight from memory, through workgroup memory, or as cooperative
    # matrices.
    variant: str = REGISTERS
    # Under STAGED and MATRIX, how many of a workgroup's tiles lie along the rows.
    row_tiles: int = 1
    # Under STAGED, how many turns of the loop the workgroup's memory holds.
    stage: int = 1
    # Under STAGED, multiplies bytes as floats. That is exact within a stage, and is one instruction for two.
    float_products: bool = False
    # Whether each workgroup keeps to one row of tiles, which makes its loads of the input uniform.
    uniform_rows: bool = False
    packed_dot: bool = False
    narrow_indices: bool = False
    # Square workgroups on a two-dimensional grid. It is here to be measured against the flat range of tiles.
    square_grid: bool = False
