"""How many of a driver's instructions a dispatch runs, and how many products it gets for them.

A driver either keeps a loop of the shader, iteration for iteration, or unrolls it whole. So each loop of the
assembly is paired with the shader's loop that it most resembles, and runs as often as that one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

from benchmarks.drivers.execution import Execution, Launch, ShaderLoop
from benchmarks.drivers.listings import Instruction, Loop

# No driver unrolls more iterations.
_MOST_UNROLLED = 64
# A loop that the driver made, such as PanVK's for a shuffle, is as unlikely as a pair this far apart.
_DRIVER_MADE = 4.0


@dataclass(frozen=True)
class Count:
    """Of the whole dispatch. Code under a condition counts as if it ran."""

    # The hot loop, or the whole shader if the driver has unrolled that loop or there is none.
    hot: tuple[Instruction, ...]
    # Instructions that all the invocations run: in the hot loop, and in all.
    in_hot: float
    in_all: float
    # The part of the dispatch's products that the hot loop computes.
    share: float
    bytes_read: int


@dataclass(frozen=True)
class _Pairing:
    """One way to explain some sibling loops of the assembly by some of the shader."""

    distance: float = 0
    # Instructions that an invocation runs in those of the assembly.
    run: float = 0
    # What the shader's unrolled loops add to the code around them.
    products: float = 0
    operations: float = 0
    pairs: tuple[tuple[ShaderLoop, Loop, float], ...] = ()

    def __add__(self, other: _Pairing) -> _Pairing:
        return _Pairing(
            self.distance + other.distance,
            self.run + other.run,
            self.products + other.products,
            self.operations + other.operations,
            self.pairs + other.pairs,
        )


def count(assembly: Loop, execution: Execution, launch: Launch) -> Count | None:
    """None if the assembly lacks a loop that is too long to have been unrolled."""
    shader, workgroups = execution.loops, math.prod(launch.grid)
    pairing = _pair(assembly.inner, shader.inner, launch.subgroup)
    if math.isinf(pairing.distance):
        return None
    invocations, bytes_read = workgroups * launch.workgroup, workgroups * execution.bytes_read
    in_all = (len(assembly.own) + pairing.run) * invocations
    for source, loop, run in pairing.pairs:
        if source in shader.inner and source.products_run > shader.products_run / 2:
            # A kernel that loads ahead multiplies its last slab after the loop.
            peeled = round((shader.products_run / source.products_run - 1) * source.trips)
            share = source.trips / (source.trips + peeled)
            return Count(loop.instructions, run * invocations, in_all, share, bytes_read)
    return Count(assembly.instructions, in_all, in_all, 1, bytes_read)


def _pair(all_loops: tuple[Loop, ...], all_sources: tuple[ShaderLoop, ...], subgroup: int) -> _Pairing:
    """The nearest pairing that keeps the order."""

    @cache
    def nearest(loops: tuple[Loop, ...], sources: tuple[ShaderLoop, ...]) -> _Pairing:
        if not loops and not sources:
            return _Pairing()
        options = [_Pairing(math.inf)]
        if loops and sources:
            options.append(kept(loops[0], sources[0]) + nearest(loops[1:], sources[1:]))
        if sources and (source := sources[0]).trips <= _MOST_UNROLLED:
            copies = max(1, math.ceil(source.trips))
            unrolled = _Pairing(products=copies * source.products, operations=copies * source.operations)
            options.append(unrolled + nearest(loops, source.inner * copies + sources[1:]))
        if loops:
            # It serves one lane at a time.
            made = _Pairing(_DRIVER_MADE, subgroup * len(loops[0].instructions))
            options.append(made + nearest(loops[1:], sources))
        # Of two that are as near, the one with more instructions.
        return min(options, key=lambda pairing: (round(pairing.distance, 6), -pairing.run))

    def kept(loop: Loop, source: ShaderLoop) -> _Pairing:
        inner = nearest(loop.inner, source.inner)
        products = _log_ratio(loop.own_products, source.products + inner.products)
        size = _log_ratio(len(loop.own), source.operations + inner.operations)
        run = source.trips * (len(loop.own) + inner.run)
        return _Pairing(inner.distance + products + size / 2, run, pairs=((source, loop, run),))

    return nearest(all_loops, all_sources)


def _log_ratio(left: float, right: float) -> float:
    """A few more on either side, as for addresses, should not part two small loops."""
    return abs(math.log((left + 4) / (right + 4)))
