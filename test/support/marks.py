"""Which tests wait for `make test-models`."""

import pytest


def repeats(values, *, quick):
    """Parameters for a slow test. `make test` runs those in `quick`, and `make test-models` the others."""
    assert all(value in values for value in quick)
    return [pytest.param(value, marks=() if value in quick else pytest.mark.models) for value in values]


def repeated_rows(rows, *, quick):
    """The same for rows of several parameters. `quick` has their positions."""
    return [pytest.param(*row, marks=() if n in quick else pytest.mark.models) for n, row in enumerate(rows)]
