"""The builtin ops on floats, plain integers and booleans, and those that only move or pick elements."""

from collections.abc import Mapping
from types import MappingProxyType

from pipeline._frontends.litert.node import Lowering
from pipeline._frontends.litert.ops import (
    casts,
    complex_numbers,
    elementwise,
    gathers,
    joins,
    pads,
    pools,
    random,
    reductions,
    resize,
    scatters,
    selection,
    shapes,
    slices,
    stablehlo,
)

_MOVING = (casts, gathers, joins, pads, resize, scatters, selection, shapes, slices, stablehlo)
_COMPUTING = (elementwise, gathers, pools, random, reductions, resize, scatters, selection, shapes, stablehlo)
_TABLES = (*(family.MOVES for family in _MOVING), *(family.LOWERINGS for family in _COMPUTING))

# These serve codes too. Like LiteRT's kernels, they copy codes even where the result has other scales.
MOVES = frozenset(name for family in _MOVING for name in family.MOVES)
LOWERINGS: Mapping[str, Lowering] = MappingProxyType(
    complex_numbers.extend({name: lowering for table in _TABLES for name, lowering in table.items()})
)
