"""Parts of the samples. Each is spread over them all, since data often comes sorted."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pipeline._driver.quantizing.batches import Sample
from pipeline_errors import InputError

# Of each entry point. Each trial of a search runs them all.
_MOST_HELD_OUT = 32


class Subset(Sequence[Sample]):
    """It reads a sample only when asked for it."""

    def __init__(self, samples: Sequence[Sample], positions: Sequence[int]) -> None:
        self._samples, self._positions = samples, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Subset(self._samples, self._positions[index])
        return self._samples[self._positions[index]]


def by_entry(samples: Sequence[Sample]) -> dict[str, list[int]]:
    """The positions of each entry point's samples."""
    positions = defaultdict(list)
    for position, sample in enumerate(samples):
        positions[sample.entry].append(position)
    return positions


def spread(positions: Sequence[int], count: int) -> list[int]:
    """At most so many, evenly apart."""
    count = min(count, len(positions))
    return [positions[(2 * n + 1) * len(positions) // (2 * count)] for n in range(count)]


def hold_out(samples: Sequence[Sample]) -> tuple[Subset, Subset]:
    """Those to calibrate on, and those to check on: a third, or half of only a few.

    A saved recipe relies on this split to give the same artifact.
    """
    held = set[int]()
    for entry, own in by_entry(samples).items():
        if len(own) < 2:
            raise InputError(
                f"the calibration data makes only one call of {entry}, but some samples are held out "
                "to check the error on: give two or more, and a few dozen if you can"
            )
        held.update(spread(own, min(max(len(own) // 3, min(len(own) // 2, 4)), _MOST_HELD_OUT)))
    return Subset(samples, [n for n in range(len(samples)) if n not in held]), Subset(samples, sorted(held))


def halves(samples: Sequence[Sample]) -> tuple[Subset, Subset]:
    """An entry point's only sample is in both."""
    entries = by_entry(samples).values()
    first = sorted(position for own in entries for position in own[::2])
    second = sorted(position for own in entries for position in own[1::2] or own)
    return Subset(samples, first), Subset(samples, second)
