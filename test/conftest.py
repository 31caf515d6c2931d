import gc
import sys
from types import SimpleNamespace

import pytest

# Two copies of LLVM share some tables, and the reference needs those of the one that is loaded first.
import torch_mlir.ir  # noqa: F401
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from pipeline._artifact import Artifact
from pipeline.runtime import Device, devices, load
from support.c_runtime import CRuntime
from support.disguise import Disguise
from support.drivers import CHOSEN, DISGUISED, LAVAPIPE, LAVAPIPE_26, SOFTWARE_DRIVERS
from support.quick_torch import speed_up_decompositions
from support.tools import missing
from support.validation import NEW_LAYER, ValidationLog

# The same examples in every run, however long they take.
settings.register_profile(
    "steady",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("steady")
# Hypothesis would also draw the literals in our source, which takes long to parse and changes with each edit.
providers._get_local_constants = lambda: providers._local_constants


def pytest_report_header():
    return f"device: {CHOSEN.describe().name}" if CHOSEN else None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps pipeline caches and tuning files out of the user's own."""
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_frameworks():
    with pytest.MonkeyPatch.context() as patch:
        if "torch" in sys.modules:
            speed_up_decompositions(patch)
        # Importing them made a million objects, and tracing makes more, which each collection would visit.
        gc.freeze()
        gc.set_threshold(200_000)
        yield


@pytest.fixture(autouse=True)
def release_models(request):
    """A traced model is held by cycles, and the collector does not know how large it is."""
    yield
    if request.node.get_closest_marker("models"):
        gc.collect()


@pytest.fixture(autouse=True)
def progress_clock(monkeypatch):
    """Stands still, so that a command prints the same on a busy machine."""
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("pipeline._driver.progress.time", clock)
    return clock


@pytest.fixture(scope="session")
def validation_log(tmp_path_factory):
    return ValidationLog(tmp_path_factory.mktemp("validation")) if ValidationLog.installed else None


@pytest.fixture
def use_driver(monkeypatch, validation_log):
    """Selects a driver for this test and its subprocesses. Any message of the validation layer fails it."""

    def use(driver, validate=True):
        driver.select(monkeypatch)
        if validate and validation_log:
            for name, value in validation_log.environment.items():
                monkeypatch.setenv(name, value)
        else:
            monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)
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
    """The chosen device's driver, or else the best software one at hand."""
    return use_driver(CHOSEN or LAVAPIPE)


@pytest.fixture
def matrix_driver(use_driver, monkeypatch):
    """A driver with cooperative matrices, under a validation layer that knows them."""
    driver = use_driver(CHOSEN or LAVAPIPE_26, validate=NEW_LAYER.exists())
    if NEW_LAYER.exists():
        monkeypatch.setenv("VK_LAYER_PATH", str(NEW_LAYER))
    if CHOSEN and not devices()[0].matrix_shapes:
        pytest.skip("the chosen device has no cooperative matrices")
    return driver


@pytest.fixture
def disguised(use_driver, monkeypatch):
    """Opens lavapipe as the GPU that these fields of a `Disguise` describe."""
    use_driver(LAVAPIPE)

    def open_as(**fields):
        Disguise(**fields).wear(monkeypatch)
        return Device()

    return open_as


@pytest.fixture(params=[CHOSEN] if CHOSEN else [*SOFTWARE_DRIVERS, DISGUISED], ids=lambda driver: driver.name)
def each_driver(request, use_driver):
    """Runs the test on the chosen device, or else on each software driver and on one disguised as a GPU."""
    return use_driver(request.param)


@pytest.fixture(scope="session")
def c_runtime(tmp_path_factory):
    return CRuntime(tmp_path_factory.mktemp("c"))


@pytest.fixture(params=["python", "c"])
def runtime(request):
    """Holds both runtimes to a test. Each has `read`, which checks an artifact's file, and `load`."""
    if request.param == "c":
        return request.getfixturevalue("c_runtime")
    return SimpleNamespace(read=Artifact.read, load=load)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves what the test puts in its `folder`, as `maker/model`."""
    from support.hub import serving

    with serving(tmp_path, monkeypatch) as served:
        yield served
