"""Packs blocks of memory into allocations, by their lifetimes."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline_ir.layout import BINDING_ALIGNMENT, round_up

_BRIEF = 16


@dataclass(eq=False)
class Block:
    """Arena memory that is in use from step `first` to step `last`."""

    size: int
    first: int
    last: int
    buffer: int = -1
    offset: int = 0


class Use(NamedTuple):
    """The blocks of one dispatch, and how many bindings it has for them."""

    blocks: Sequence[Block]
    bindings: int

    def is_met(self, limit: int) -> bool:
        """Blocks in one allocation can share a binding, but for one that is larger than that."""
        return len({block if block.size > limit else block.buffer for block in self.blocks}) <= self.bindings


def pack(
    blocks: Sequence[Block], uses: Sequence[Use], buffers: Sequence[int], unused: int, limit: int
) -> None:
    """Places each in one of the `buffers`, or in a new one, whose numbers start at `unused`."""
    _Packer(buffers, unused, limit).place([[block] for block in blocks])
    if not all(use.is_met(limit) for use in uses):
        _Packer(buffers, unused, limit).place(_tied(blocks, uses, limit))


def _tied(blocks: Sequence[Block], uses: Sequence[Use], limit: int) -> list[list[Block]]:
    """Groups that each share an allocation, so few that every dispatch can bind its own.

    While a dispatch has too many, the two that hold the fewest bytes at once become one.
    """
    steps = np.arange(max(block.last for block in blocks) + 1)
    leader, members = {block: block for block in blocks}, {block: [block] for block in blocks}
    held = {
        block: round_up(block.size, BINDING_ALIGNMENT) * ((block.first <= steps) & (steps <= block.last))
        for block in blocks
    }
    for use in uses:
        while len(groups := dict.fromkeys(leader[block] for block in use.blocks)) > max(use.bindings, 1):
            host, guest = min(
                itertools.combinations(groups, 2), key=lambda x: (held[x[0]] + held[x[1]]).max()
            )
            if (held[host] + held[guest]).max() > limit:
                break
            held[host] += held.pop(guest)
            leader |= dict.fromkeys(members[guest], host)
            members[host] += members.pop(guest)
    return list(members.values())


class _Packer:
    def __init__(self, buffers: Sequence[int], unused: int, limit: int) -> None:
        self._buffers, self._unused, self._limit = list(buffers), unused, limit
        self._by_start: list[Block] = []
        self._long_lived: list[Block] = []

    def place(self, groups: list[list[Block]]) -> None:
        """Largest first, each into the lowest gap that is free for its whole life."""
        pending = sorted(groups, key=lambda group: -max(block.size for block in group))
        for group in pending:
            group.sort(key=lambda block: -block.size)
            for block in group:
                block.buffer = -1
            rivals = [self._rivals(block) for block in group]
            for buffer in (*self._buffers, self._unused):
                if not (left_out := self._fit(group, rivals, buffer)):
                    break
            if buffer == self._unused:
                self._buffers.append(buffer)
                self._unused += 1
            pending += [[block] for block in left_out]
            for block in (block for block in group if block not in left_out):
                if block.last - block.first > _BRIEF:
                    self._long_lived.append(block)
                else:
                    bisect.insort(self._by_start, block, key=lambda other: other.first)

    def _rivals(self, block: Block) -> list[Block]:
        # Most blocks live for a few steps, so those that overlap one in time start near it.
        start, stop = (
            bisect.bisect_left(self._by_start, x, key=lambda y: y.first)
            for x in (block.first - _BRIEF, block.last + 1)
        )
        return [x for x in (*self._long_lived, *self._by_start[start:stop]) if _overlap_in_time(x, block)]

    def _fit(self, group: list[Block], rivals: list[list[Block]], buffer: int) -> list[Block]:
        """Returns those that find no room."""
        placed, left_out = list[Block](), list[Block]()
        for block, others in zip(group, rivals, strict=True):
            near = [
                *(x for x in others if x.buffer == buffer),
                *(x for x in placed if _overlap_in_time(x, block)),
            ]
            block.buffer, block.offset = buffer, _lowest_gap(near, block.size)
            (placed if not block.offset or block.offset + block.size <= self._limit else left_out).append(
                block
            )
        return left_out


def _overlap_in_time(first: Block, second: Block) -> bool:
    return first.first <= second.last and second.first <= first.last


def _lowest_gap(rivals: list[Block], size: int) -> int:
    offset = 0
    for rival in sorted(rivals, key=lambda rival: rival.offset):
        if offset + size <= rival.offset:
            break
        offset = max(offset, round_up(rival.offset + rival.size, BINDING_ALIGNMENT))
    return offset
