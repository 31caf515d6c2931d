"""The depthwise kernel: an invocation computes a few channels of a small patch of the result.

Neighbouring windows overlap, so a patch of 2×2 loads 16 inputs of a channel for its 36 products of 3×3. Its
channels share each load, address and test for padding, and its positions share the weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim, most
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.arguments import read_arguments
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.extents import whole_box
from pipeline_kernels._analysis.index import ZERO, Index, flatten, substitute, variables
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._analysis.window import Window
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import address_of
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.depthwise.products import are_exact_as_floats, as_float, dot_of_bytes
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._targets import Target

_MOST_SIDE, _MOST_DEPTH = 16, 64
_MOST_SUMS = 128


class _Line(NamedTuple):
    """A position on one axis of a tile, and whether this tile is the one to store it."""

    position: Index
    is_own: Reg


@dataclass(frozen=True, kw_only=True)
class DepthwiseConfig(Config):
    family = "depthwise"

    # The tile: input channels, with all the outputs of each, and a patch of positions. Where the input does
    # not have its channels last, it is one channel of a patch that is up to `channels` times as wide.
    channels: int = 1
    height: int = 1
    width: int = 1
    # How many taps one iteration takes: some of a row of the window, or all of the window.
    depth: int = 1
    packed_dot: bool = False
    float_products: bool = False
    # Whether each workgroup keeps to the same channels, which makes its loads of the weights uniform.
    uniform_channels: bool = False

    def legal(self, contraction: Contraction, window: Window, target: Target) -> DepthwiseConfig:
        sizes, room = contraction.sizes, _MOST_SUMS // contraction.sizes.columns
        channels = max(1, min(self.channels, _MOST_SIDE, sizes.batch))
        width = max(1, min(self.width, _MOST_SIDE, window.width, room // channels))
        depth = max(1, min(self.depth, _MOST_DEPTH))
        packed_dot = self.packed_dot and contraction.is_int8 and "int8_dot" in target.features
        return DepthwiseConfig(
            channels=channels,
            height=max(1, min(self.height, _MOST_SIDE, window.height, room // channels // width)),
            width=width,
            depth=window.taps if depth >= window.taps else min(depth, window.span),
            packed_dot=packed_dot,
            float_products=self.float_products and not packed_dot and are_exact_as_floats(contraction),
            uniform_channels=self.uniform_channels,
            workgroup=power_of_two(min(self.workgroup, target.max_workgroup_size)),
            narrow_indices=self.narrow_indices and "int16" in target.features,
        )

    def _tiles(self, linear: Linear, window: Window) -> tuple[Dim, Dim, Dim, Dim]:
        """How many a call has along the images, `y`, `x` and the channels."""
        rows = linear.extents[1]
        lines = rows.runs(window.width)
        return (
            lines.runs(window.height).end,
            -(-lines.within_runs(window.height).end // self.height),
            -(-rows.within_runs(window.width).end // self.width),
            -(-linear.contractions[0].sizes.batch // self.channels),
        )

    def emit(self, kernel: Kernel) -> None:
        (linear,) = Linear.all_in(kernel.function)
        (contraction,) = linear.contractions
        window = contraction.window
        assert window is not None
        # Neighbouring invocations read neighbouring words, and so does each invocation by itself.
        if _has_channels_last(kernel, contraction):
            self._emit(kernel, linear, window, order=(0, 1, 2, 3))
        else:
            is_tight = contraction.product_type == "f32" and kernel.target.has_few_registers
            turned = replace(self, channels=1, width=self.width * min(self.channels, 2 if is_tight else 4))
            turned.legal(contraction, window, kernel.target)._emit(kernel, linear, window, order=(0, 3, 1, 2))

    def _emit(self, kernel: Kernel, linear: Linear, window: Window, order: tuple[int, ...]) -> None:
        """`order` nests the axes of `_tiles`."""
        contraction, counts = linear.contractions[0], self._tiles(linear, window)
        sizes = contraction.sizes
        with self._places(kernel, counts, order) as (tile, is_active):
            shape = (sizes.rows // window.height // window.width, window.height, window.width, sizes.batch)
            sides = (1, self.height, self.width, self.channels)
            axes = [_lines(kernel, tile[n], sides[n], shape[n]) for n in range(4)]
            points, wanted = [], []
            for *place, channel in itertools.product(*axes):
                row = flatten([line.position for line in place], shape[:3])
                points += [(channel.position, row, Index(column)) for column in range(sizes.columns)]
                wanted += [
                    kernel.b.all_of([is_active, *(x.is_own for x in (*place, channel))])
                ] * sizes.columns
            sums = ([total] for total in self._sums(kernel, contraction, window, points))
            whole = replace(linear, extents=whole_box(sizes[:3]))
            whole.write(kernel, list(zip(points, sums, wanted, strict=True)))

    @contextmanager
    def _places(
        self, kernel: Kernel, counts: Sequence[Dim], order: tuple[int, ...]
    ) -> Iterator[tuple[dict[int, Index], Reg]]:
        """Launches an invocation for each tile. Gives its place along each axis, and whether it has one."""
        unflatten = kernel.call_sizes.unflatten
        if not self.uniform_channels:
            with kernel.invocations(math.prod(counts), self.workgroup) as (item, _, is_active):
                yield dict(zip(order, unflatten(item, [counts[n] for n in order]), strict=True)), is_active
            return
        patches = math.prod(counts[:3])
        grid = (-(-patches // self.workgroup), counts[3])
        with kernel.launch(math.prod(grid), self.workgroup) as (workgroup, local):
            block, channels = unflatten(workgroup, grid)
            patch = block * self.workgroup + local
            place = unflatten(patch.clamp(0, most(patches) - 1), counts[:3])
            yield dict(enumerate((*place, channels))), kernel.call_sizes.below(patch, patches)

    def _sums(
        self,
        kernel: Kernel,
        contraction: Contraction,
        window: Window,
        points: list[tuple[Index, Index, Index]],
    ) -> list[Reg]:
        b, depth = kernel.b, contraction.sizes.depth

        def add(total: Reg, x: Reg, weight: Reg) -> Reg:
            if total.kind == "f32":
                return b.apply("math.fma", as_float(x), as_float(weight), total)
            return total + (dot_of_bytes(x, weight) if self.packed_dot else x * weight)

        def take(first: Index, count: int, sums: Iterable[Reg]) -> list[Reg]:
            for tap in (first + n for n in range(count)):
                step, read = (tap // depth, tap % depth), kernel.elements.register
                sums = [
                    add(
                        total,
                        read(contraction.left, channel, row, *step),
                        read(contraction.right, channel, column, *step),
                    )
                    for total, (channel, row, column) in zip(sums, points, strict=True)
                ]
            return list(sums)

        def take_row(row: Index, sums: list[Reg]) -> list[Reg]:
            first, (iterations, rest) = row * window.span, divmod(window.span, self.depth)
            sums = b.loop(iterations, sums, lambda n, sums: take(first + n * self.depth, self.depth, sums))
            return take(first + iterations * self.depth, rest, sums)

        zeros = [b.constant(0, "f32" if self.float_products else type_of(contraction.result))] * len(points)
        if self.depth == window.taps:
            sums = take(ZERO, window.taps, zeros)
        else:
            with b.keeping_loops():
                sums = b.loop(window.taps // window.span, zeros, take_row)
        return [b.pure("arith.fptosi", "i32", total) for total in sums] if self.float_products else sums


def _lines(kernel: Kernel, tile: Index, side: int, size: int) -> list[_Line]:
    """A tile that would hang over the edge moves back, so its positions stay a fixed distance apart."""
    unit, last = math.gcd(side, size), -(-size // side) - 1
    first = (tile * (side // unit)).clamp(0, (size - side) // unit) * unit
    shared, always = -size % side, kernel.b.constant(True, "i1")
    return [_Line(first + n, kernel.b.below(tile, last) if n < shared else always) for n in range(side)]


def _has_channels_last(kernel: Kernel, contraction: Contraction) -> bool:
    channel, *_ = loops = variables("tile", shape_of(contraction.left))
    for argument, point in read_arguments(Term(contraction.left, loops)):
        layout = kernel.elements.layout_of(argument)
        first, second = (address_of(layout, substitute(point, {channel: Index(n)})) for n in range(2))
        if first.variables:
            return second - first == Index(1)
    return True
