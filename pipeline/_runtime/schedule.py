"""Splitting long work into submissions.

The system resets a GPU that spends too long on one submission: two seconds on Windows, and on Linux up to
ten.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar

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
# Nothing resets a software driver, but a call can only be interrupted between submissions.
SOFTWARE_BUDGET = Budget(flops=1e9, bytes_moved=1e9, dispatches=4096, workgroups=32)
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
    # Of a submission's budget.
    share: float


class _Work(Protocol):
    @property
    def share(self) -> float: ...


_Part = TypeVar("_Part", bound=_Work)


def submissions(dispatches: Sequence[Dispatch], device: DeviceInfo) -> list[list[Piece]]:
    budget = budget_of(device)
    return batched(piece for at, dispatch in enumerate(dispatches) for piece in pieces(dispatch, budget, at))


def batched(parts: Iterable[_Part]) -> list[list[_Part]]:
    """The parts of each submission. There is at least one, even where there is nothing to run."""
    batches: list[list[_Part]] = [[]]
    spent = 0.0
    for part in parts:
        if spent and part.share and spent + part.share > 1:
            batches.append([])
            spent = 0
        batches[-1].append(part)
        spent += part.share
    return batches


def pieces(dispatch: Dispatch, budget: Budget, position: int = 0) -> list[Piece]:
    """A dispatch that is too long by itself is cut across the longest axis of its grid."""
    x, y, z = dispatch.grid
    length, share = max(dispatch.grid), budget.share(dispatch)
    count = min(int(share) + 1, x * y * z // budget.workgroups, length, MOST_PIECES)
    if count < 2:
        return [Piece(position, (0, 0, 0), dispatch.grid, share)]
    axis, ends = dispatch.grid.index(length), [length * n // count for n in range(count + 1)]
    return [
        Piece(
            position,
            tuple(start if other == axis else 0 for other in range(3)),
            tuple(stop - start if other == axis else size for other, size in enumerate(dispatch.grid)),
            share / count,
        )
        for start, stop in pairwise(ends)
    ]


def budget_of(device: DeviceInfo) -> Budget:
    if device.kind == "software":
        return SOFTWARE_BUDGET
    is_discrete, is_phone = device.kind == "discrete", device.vendor_id in PHONE_VENDORS.values()
    is_gcn = device.vendor_id == AMD and device.min_subgroup_size == GCN_SUBGROUP
    cores = device.cores or (DISCRETE_CORES if is_discrete else PHONE_CORES if is_phone else OTHER_CORES)
    largest = DISCRETE_BUDGET if is_discrete else OTHER_BUDGET
    flops = min(cores * (GCN_CORE_FLOPS if is_gcn else CORE_FLOPS), largest.flops)
    workgroups = max(int(largest.workgroups * flops / largest.flops), OTHER_BUDGET.workgroups)
    return largest._replace(flops=flops, workgroups=workgroups)
