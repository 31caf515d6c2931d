"""Barriers stand where there is a dependency, and nowhere else."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline._artifact.hazards import place_barriers
from pipeline._artifact.manifest import Binding, Dispatch, Span

spans = st.builds(Span, st.integers(0, 1), st.integers(0, 20), st.integers(1, 5))
bindings = st.lists(st.builds(Binding, spans, st.booleans()), min_size=1, max_size=3)


def conflict(first, second):
    a, b = first.span, second.span
    overlap = a.buffer == b.buffer and a.offset < b.offset + b.size and b.offset < a.offset + a.size
    return overlap and (first.writes or second.writes)


@settings(max_examples=300)
@given(st.lists(bindings, max_size=12))
def test_barriers_match_a_comparison_of_every_pair(launches):
    expected, running = [], []
    for launch in launches:
        waits = any(conflict(binding, earlier) for binding in launch for earlier in running)
        running = launch if waits else running + launch
        expected.append(waits)
    placed = place_barriers([Dispatch("", 0, (1, 1, 1), tuple(launch)) for launch in launches])
    assert [dispatch.barrier for dispatch in placed] == expected


def test_variants_wait_together_and_not_for_each_other():
    def step(name, reads, writes):
        bindings = (Binding(Span(0, reads, 1), False), Binding(Span(0, writes, 1), True))
        return Dispatch(name, 0, (1, 1, 1), bindings, live_grid=(0, 0, 0))

    placed = place_barriers([step("a", 0, 1), step("b", 0, 2), step("b", 1, 2), step("c", 2, 3)])
    assert [dispatch.barrier for dispatch in placed] == [False, True, False, True]
