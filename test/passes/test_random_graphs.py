"""A quick share of the seeded graphs. `random_graphs` runs any number as a command."""

import pytest

from passes.random_graphs import check_seed


@pytest.mark.parametrize("seed", range(120))
def test_the_optimiser_is_exact_and_idempotent(seed, jit):
    check_seed(seed, jit)


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize("seed", range(120, 130))
def test_the_device_is_exact(seed):
    check_seed(seed, None, on_device=True)
