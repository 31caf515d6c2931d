import pytest

import pipeline
from language import conversion, tiny
from pipeline.runtime import Device
from support.drivers import CHOSEN, LAVAPIPE


@pytest.fixture(scope="session")
def network():
    return tiny.network(num_hidden_layers=1, tie_word_embeddings=True, max_position_embeddings=96)


@pytest.fixture(scope="session")
def gguf_file(network, tmp_path_factory):
    return conversion.save_gguf(network, tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(scope="session")
def artifact_file(gguf_file):
    target = (CHOSEN or LAVAPIPE).describe()
    pipeline.compile(gguf_file, target=target, precision="f32").save(path := gguf_file.with_suffix(".vkm"))
    return path


@pytest.fixture
def device(driver):
    return Device()


@pytest.fixture
def model(artifact_file, device):
    with pipeline.LanguageModel(artifact_file, device) as loaded:
        yield loaded
