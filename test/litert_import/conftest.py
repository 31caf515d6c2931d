import pytest

from litert_import import graphs


@pytest.fixture(autouse=True)
def _same_arrays_in_every_run():
    graphs.reseed()
