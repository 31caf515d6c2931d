import pytest

from pipeline._reference import Jit


@pytest.fixture(scope="package")
def jit():
    return Jit()
