"""Which tests wait for `make test-models`."""

import pytest


def repeats(values, *, quick):
    """Parameters for a slow test. `make test` runs those in `quick`, and `make test-models` the others."""
    assert all(value in values for value in quick)
    return [pytest.param(value, marks=() if value in quick else pytest.mark.models) for value in values]
