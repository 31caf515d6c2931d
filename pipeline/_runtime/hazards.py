"""Which dispatches must wait for earlier ones."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from pipeline._artifact.manifest import Dispatch, Span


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


def barriers_before(dispatches: Sequence[Dispatch]) -> list[bool]:
    """For each dispatch, whether it shares bytes with one since the last barrier, and either writes them."""
    barriers = []
    touched, written = _Bytes(), _Bytes()
    for dispatch in dispatches:
        waits = any((touched if b.writes else written).overlaps(b.span) for b in dispatch.bindings)
        if waits:
            touched, written = _Bytes(), _Bytes()
        for binding in dispatch.bindings:
            touched.add(binding.span)
            if binding.writes:
                written.add(binding.span)
        barriers.append(waits)
    return barriers
