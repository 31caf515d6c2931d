from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from support.drivers import LAVAPIPE_22, LAVAPIPE_26, SOFTWARE_DRIVERS
from support.tools import missing
from support.validation import ValidationLog

# The same examples in every run, however long they take.
settings.register_profile(
    "steady",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("steady")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps pipeline caches and tuning files out of the user's own."""
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def progress_clock(monkeypatch):
    """Stands still, so that a command prints the same on a busy machine."""
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("pipeline._cli.progress.time", clock)
    return clock


@pytest.fixture(scope="session")
def validation_log(tmp_path_factory):
    return ValidationLog(tmp_path_factory.mktemp("validation")) if ValidationLog.installed else None


@pytest.fixture
def use_driver(monkeypatch, validation_log):
    """Selects a driver for this test and its subprocesses. Any message of the validation layer fails it."""

    def use(driver, validate=True):
        variables = driver.environment()
        if validate and validation_log:
            variables |= validation_log.environment
        else:
            monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return driver

    yield use
    if validation_log:
        messages = validation_log.take()
        assert not messages, messages


@pytest.fixture
def validation(validation_log):
    """The log itself, for a test that is about the layer's messages."""
    return validation_log or missing("Vulkan's validation layer")


@pytest.fixture
def driver(use_driver):
    """The best software driver at hand."""
    return use_driver(LAVAPIPE_26 if LAVAPIPE_26.manifest() else LAVAPIPE_22)


@pytest.fixture(params=SOFTWARE_DRIVERS, ids=lambda driver: driver.name)
def each_driver(request, use_driver):
    """Runs the test once on each software driver."""
    return use_driver(request.param)
