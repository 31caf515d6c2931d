import pytest

from pipeline.runtime import Device


@pytest.fixture(params=[False, True], ids=["mapped", "staged"])
def staged(request):
    return request.param


@pytest.fixture
def device(driver, staged):
    """An open device, once as it is and once as if the host could map none of its memory."""
    return Device(_staged=staged)
