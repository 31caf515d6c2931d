import pytest

from pipeline.runtime import Device


@pytest.fixture
def device(driver):
    return Device()


@pytest.fixture
def each_device(each_driver):
    return Device()
