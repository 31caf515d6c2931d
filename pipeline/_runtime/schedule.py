"""Splitting long work into submissions.

The system resets a GPU that spends too long on one submission: two seconds on Windows, and on Linux up to
ten. The driver still gets them all at once, so the device never waits for the host.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pipeline._artifact.manifest import Dispatch
from pipeline._runtime.device_info import AMD, DeviceInfo

# Limits the submissions of a dispatch whose reported work is absurd.
MOST_PIECES = 1024


class Budget(NamedTuple):
    """The most work in one submission: at most what the device does in about half a second.

    `workgroups` is the least in a piece of a dispatch, which is enough to fill the device.
    """

    flops: float
    bytes_moved: float
    dispatches: int
    workgroups: int

    def share(self, dispatch: Dispatch) -> float:
        return max(dispatch.flops / self.flops, dispatch.bytes_moved / self.bytes_moved, 1 / self.dispatches)


# Of the largest devices of each kind.
DISCRETE_BUDGET = Budget(flops=200e9, bytes_moved=16e9, dispatches=8192, workgroups=1024)
OTHER_BUDGET = Budget(flops=20e9, bytes_moved=4e9, dispatches=4096, workgroups=32)
# A smaller one gets so much for each core. AMD's GCN, whose subgroups are all 64 wide, does far less.
CORE_FLOPS, GCN_CORE_FLOPS, GCN_SUBGROUP = 2_000_000_000, 500_000_000, 64
# Only AMD and NVIDIA count their cores. Any other device is taken to be worth this many.
DISCRETE_CORES, PHONE_CORES, OTHER_CORES = 25, 2, 10
PHONE_VENDORS = {
    "Arm": 0x13B5,
    "Broadcom": 0x14E4,
    "Huawei": 0x19E5,
    "Imagination": 0x1010,
    "Qualcomm": 0x5143,
    "Samsung": 0x144D,
}


class Piece(NamedTuple):
    """The workgroups of a dispatch from `base` on."""

    position: int
    base: tuple[int, ...]
    grid: tuple[int, ...]


def submissions(dispatches: Sequence[Dispatch], device: DeviceInfo) -> list[list[Piece]]:
    """At least one, even where there is nothing to run."""
    batches: list[list[Piece]] = [[]]
    spent, budget = 0.0, budget_of(device)
    for position, dispatch in enumerate(dispatches):
        cut = pieces(dispatch, budget, position)
        share = budget.share(dispatch) / len(cut)
        for piece in cut:
            if spent and spent + share > 1:
                batches.append([])
                spent = 0
            batches[-1].append(piece)
            spent += share
    return batches


def pieces(dispatch: Dispatch, budget: Budget, position: int = 0) -> list[Piece]:
    """A dispatch that is too long by itself is cut across the longest axis of its grid."""
    x, y, z = dispatch.grid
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


def budget_of(device: DeviceInfo) -> Budget:
    is_discrete, is_phone = device.kind == "discrete", device.vendor_id in PHONE_VENDORS.values()
    is_gcn = device.vendor_id == AMD and device.min_subgroup_size == GCN_SUBGROUP
    cores = device.cores or (DISCRETE_CORES if is_discrete else PHONE_CORES if is_phone else OTHER_CORES)
    largest = DISCRETE_BUDGET if is_discrete else OTHER_BUDGET
    flops = min(cores * (GCN_CORE_FLOPS if is_gcn else CORE_FLOPS), largest.flops)
    workgroups = max(int(largest.workgroups * flops / largest.flops), OTHER_BUDGET.workgroups)
    return largest._replace(flops=flops, workgroups=workgroups)
