import pytest

from pipeline.runtime import Device


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["mapped", "staged"])
def device(request, driver):
    return Device(_staged=request.param == "staged")
