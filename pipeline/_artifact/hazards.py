"""Which dispatches must wait for earlier ones."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from pipeline._artifact.manifest import Dispatch, EntryPoint, Manifest, Span


class _Bytes:
    """A set of bytes, as the sorted edges of its ranges: it starts at even positions, and ends at odd."""

    def __init__(self) -> None:
        self._edges: list[tuple[int, int]] = []

    def overlaps(self, span: Span) -> bool:
        first, last = self._edges_within(span)
        return first % 2 == 1 or first < last

    def add(self, span: Span) -> None:
        first, last = self._edges_within(span)
        start = [(span.buffer, span.offset)] if first % 2 == 0 else []
        end = [(span.buffer, span.offset + span.size)] if last % 2 == 0 else []
        self._edges[first:last] = start + end

    def _edges_within(self, span: Span) -> tuple[int, int]:
        return (
            bisect_right(self._edges, (span.buffer, span.offset)),
            bisect_left(self._edges, (span.buffer, span.offset + span.size)),
        )


def with_barriers(manifest: Manifest) -> Manifest:
    """The same program, with a barrier wherever one is needed and nowhere else."""
    return replace(manifest, entry_points=tuple(map(_entry_with_barriers, manifest.entry_points)))


def _entry_with_barriers(entry: EntryPoint) -> EntryPoint:
    """The first dispatch after a control always waits, since what ran before it varies."""
    edges = [0, *(control.before for control in entry.controls), len(entry.dispatches)]
    first, *later = (place_barriers(entry.dispatches[start:stop]) for start, stop in pairwise(edges))
    dispatches = list(first)
    for head, *rest in filter(None, later):
        dispatches += [replace(head, barrier=True), *rest]
    return replace(entry, dispatches=tuple(dispatches))


def place_barriers(dispatches: Sequence[Dispatch]) -> tuple[Dispatch, ...]:
    """A dispatch waits if it shares bytes with one since the last barrier, and either writes them."""
    placed = []
    touched, written = _Bytes(), _Bytes()
    for variants in _variants(dispatches):
        bindings = [binding for variant in variants for binding in variant.bindings]
        waits = any((touched if b.writes else written).overlaps(b.span) for b in bindings)
        if waits:
            touched, written = _Bytes(), _Bytes()
        for binding in bindings:
            touched.add(binding.span)
            if binding.writes:
                written.add(binding.span)
        placed += [replace(variant, barrier=waits and n == 0) for n, variant in enumerate(variants)]
    return tuple(placed)


def _variants(dispatches: Sequence[Dispatch]) -> list[list[Dispatch]]:
    """Consecutive dispatches with one name and a `live_grid` are variants for different sizes: one runs."""
    groups: list[list[Dispatch]] = []
    for dispatch in dispatches:
        if groups and dispatch.live_grid and groups[-1][0].live_grid and groups[-1][0].name == dispatch.name:
            groups[-1].append(dispatch)
        else:
            groups.append([dispatch])
    return groups
