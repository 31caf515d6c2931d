"""Splitting long work into submissions.

The system resets a GPU that spends too long on one submission: two seconds on Windows, and on Linux up to
ten. The driver still gets them all at once, so the device never waits for the host.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pipeline._artifact.manifest import Dispatch
from pipeline._runtime.device_info import DeviceInfo

# Limits the submissions of a dispatch whose reported work is absurd.
MOST_PIECES = 1024


class _Budget(NamedTuple):
    """The most work in one submission: what a slow device of its kind does in about half a second.

    `workgroups` is the least in a piece of a dispatch, which is enough to fill a fast device.
    """

    flops: float
    bytes_moved: float
    dispatches: int
    workgroups: int

    def share(self, dispatch: Dispatch) -> float:
        return max(dispatch.flops / self.flops, dispatch.bytes_moved / self.bytes_moved, 1 / self.dispatches)


DISCRETE_BUDGET = _Budget(flops=200e9, bytes_moved=16e9, dispatches=8192, workgroups=1024)
OTHER_BUDGET = _Budget(flops=20e9, bytes_moved=4e9, dispatches=4096, workgroups=32)


class Piece(NamedTuple):
    """The workgroups of a dispatch from `base` on."""

    position: int
    base: tuple[int, ...]
    grid: tuple[int, ...]


def submissions(dispatches: Sequence[Dispatch], device: DeviceInfo) -> list[list[Piece]]:
    """At least one, even where there is nothing to run."""
    batches: list[list[Piece]] = [[]]
    spent = 0.0
    for position, dispatch in enumerate(dispatches):
        cut = pieces(dispatch, device, position)
        share = _budget(device).share(dispatch) / len(cut)
        for piece in cut:
            if spent and spent + share > 1:
                batches.append([])
                spent = 0
            batches[-1].append(piece)
            spent += share
    return batches


def pieces(dispatch: Dispatch, device: DeviceInfo, position: int = 0) -> list[Piece]:
    """A dispatch that is too long by itself is cut across the longest axis of its grid."""
    budget, (x, y, z) = _budget(device), dispatch.grid
    length = max(dispatch.grid)
    count = max(1, min(int(budget.share(dispatch)) + 1, x * y * z // budget.workgroups, length, MOST_PIECES))
    axis, ends = dispatch.grid.index(length), [length * n // count for n in range(count + 1)]
    return [
        Piece(
            position,
            tuple(start if other == axis else 0 for other in range(3)),
            tuple(stop - start if other == axis else size for other, size in enumerate(dispatch.grid)),
        )
        for start, stop in pairwise(ends)
    ]


def _budget(device: DeviceInfo) -> _Budget:
    return DISCRETE_BUDGET if device.kind == "discrete" else OTHER_BUDGET
