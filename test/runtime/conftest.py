import pytest

from pipeline.runtime import Device


@pytest.fixture(params=[False, True], ids=["mapped", "staged"])
def staged(request):
    return request.param


@pytest.fixture
def device(driver, staged):
    """An open device, once with unified memory and once driven as a discrete GPU is."""
    return Device(_staged=staged)
