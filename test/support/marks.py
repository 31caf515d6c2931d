"""Which tests wait for `make test-models`."""

import pytest


def repeats(values, *, quick):
    """Parameters for a slow test. `make test` runs those in `quick`, and `make test-models` the others."""
    assert set(quick) <= set(values)
    return [pytest.param(each, marks=() if each in quick else pytest.mark.models) for each in values]
