"""Real text, photographs and speech, from the packages that carry them. docs/performance.md credits them.

Each function returns the items to calibrate on, and the items to test on. The two share no source.
"""

import random
import wave
from importlib import metadata
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image

from benchmarks.problem import Array

SAMPLE_RATE = 16_000

_SCIKIT_IMAGE = (
    *("chelsea.png", "astronaut.png", "motorcycle_left.png", "coffee.png", "camera.png", "retina.jpg"),
    *("rocket.jpg", "coins.png", "hubble_deep_field.jpg", "brick.png", "ihc.png", "grass.png"),
)
_MATE = Path("/usr/share/backgrounds/mate/nature")
_NATURE = (
    *("LadyBird", "Dune", "FreshFlower", "Storm", "TwoWings", "Wood"),
    *("Garden", "Aqua", "GreenMeadow", "RainDrops", "YellowFlower", "Blinds"),
)
_SPHINX, _CODEC2 = Path("/usr/share/pocketsphinx/test/data"), Path("/usr/share/codec2")


def passages() -> tuple[list[str], list[str]]:
    """Paragraphs of prose from the Python language reference. Its topics overlap, so each is taken once."""
    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    prose = sorted({" ".join(text.split()) for text in paragraphs if text[:1].isalpha() and text[-1] == "."})
    chosen = [text for text in prose if len(text.split()) >= 20]
    random.Random(0).shuffle(chosen)
    return chosen[::2], chosen[1::2]


def photographs() -> tuple[list[Image.Image], list[Image.Image]]:
    folder = Path(str(metadata.distribution("scikit-image").locate_file("skimage/data")))
    pairs = zip(_SCIKIT_IMAGE, _NATURE, strict=True)
    paths = [path for first, second in pairs for path in (folder / first, _MATE / f"{second}.jpg")]
    images = [Image.open(path).convert("RGB") for path in paths]
    return [image for index, image in enumerate(images) if index % 3], images[::3]


def recordings() -> tuple[list[Array], list[Array]]:
    """Speech at `SAMPLE_RATE`."""
    calibration = [
        np.concatenate([_read_wave(path) for path in sorted(_SPHINX.glob("cards/*.wav"))]),
        _read_wave(_CODEC2 / "wav/ve9qrp.wav"),
        np.concatenate(
            [_read_raw(_SPHINX / f"{name}.raw") for name in ("goforward", "numbers", "something")]
        ),
        _read_wave(_CODEC2 / "wav/vk5qi.wav"),
    ]
    test = [
        np.concatenate([_read_wave(path) for path in sorted(_SPHINX.glob("librivox/*.wav"))]),
        _read_wave(_CODEC2 / "raw/speech_orig_16k.wav"),
    ]
    return calibration, test


def _read_raw(path: Path) -> Array:
    return np.fromfile(path, "<i2") / 2**15


def _read_wave(path: Path) -> Array:
    from scipy.signal import resample_poly

    with wave.open(str(path)) as file:
        levels = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        return resample_poly(levels, SAMPLE_RATE, file.getframerate())
