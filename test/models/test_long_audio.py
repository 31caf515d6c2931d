"""wav2vec2 on 30 s of audio, whose first activation is 197 MB, on a target that binds 128 MiB."""

import pytest
import torch
import transformers

import pipeline
from frontends.harness import floats

pytestmark = pytest.mark.models
RATE = 16_000


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()

    def forward(self, audio):
        return self.model(audio).logits


@pytest.mark.parametrize("seconds", [(30,), (1, 30)], ids=["fixed", "range"])
def test_wav2vec2_takes_half_a_minute_on_portable(seconds, driver):
    model, samples = Logits(), tuple(RATE * length for length in seconds)
    shapes = {"audio": [1, samples]} if len(samples) > 1 else {}
    artifact = pipeline.compile(model, floats(1, samples[-1]), shapes=shapes, target="portable")
    with pipeline.load(artifact) as loaded, torch.no_grad():
        for count in samples:
            audio = floats(1, count)
            expected = model(audio)
            assert (loaded(audio) - expected).norm() < 1e-4 * expected.norm()
