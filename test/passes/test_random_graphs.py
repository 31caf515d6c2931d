"""A quick share of the seeded graphs. `random_graphs` runs any number as a command."""

from collections import Counter

import pytest

from dialect_passes import DEFAULT_PASSES
from passes.random_graphs import check_seed
from support.marks import repeats


@pytest.mark.parametrize(
    ("count", "dynamic"), [(400, False), pytest.param(400, True, marks=pytest.mark.models)]
)
def test_the_optimiser_is_exact_and_idempotent_and_the_graphs_reach_its_patterns(count, dynamic):
    fired = Counter()
    for seed in range(count):
        try:
            fired += check_seed(seed, dynamic=dynamic)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    unreached = {pattern.name for pass_ in DEFAULT_PASSES for pattern in pass_.patterns} - set(fired)
    # These graphs have no loops.
    assert unreached <= {"drop-unused", "slice-of-pad", "hoist-out-of-loop", "sink-into-region"}


@pytest.mark.parametrize("seed", range(400, 430))
def test_the_reference_is_exact(seed):
    check_seed(seed, "reference")


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize("seed", repeats(range(430, 440), quick=range(433, 436)))
def test_the_device_is_exact(seed):
    check_seed(seed, "device")


def test_a_few_graphs_with_dynamic_sizes_are_exact():
    assert sum((check_seed(seed, dynamic=True) for seed in range(40)), Counter()).total() > 100
