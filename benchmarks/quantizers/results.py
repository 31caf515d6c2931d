"""What has been measured so far. It is kept in a file, so that no run repeats a peer's work."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.problem import Array
from pipeline._artifact.atomic import replacing

MODELS = ("minilm", "resnet18", "vit", "whisper")
SCHEMES = ("int8", "int4", "w8a8-dynamic", "w4a8-dynamic", "w8a8-static", "w4a8-static")
PEERS = ("ONNX Runtime", "torchao")
# The settings of our plain command, and of the one that is timed.
PLAIN, TIMED = "defaults", "a batch of 1"


def bounded(error: float) -> str:
    """The settings of our search for a peer's error."""
    return f"--max-error {error:.4g}"


@dataclass(frozen=True)
class Attempt:
    """One way to quantize a model. `run` gives its size in bytes, and its outputs on the test samples."""

    scheme: str
    settings: str
    run: Callable[[], tuple[int, Array]]


@dataclass(frozen=True)
class Result:
    """`size` is that of the tensors, as a share of the float model's. `error` is the worst output's."""

    quantizer: str
    scheme: str
    settings: str
    size: float
    error: float
    # The least over the sentences' embeddings.
    cosine: float | None = None
    # Our whole artifact, with its shaders, as such a share.
    file: float = 0
    # Of a static convolutional network: how many lie between its layers, and its time over the PT2E one's.
    float_tensors: int | None = None
    time_ratio: float | None = None


class Results:
    """One model's."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._results = (
            [Result(**fields) for fields in json.loads(path.read_bytes())] if path.exists() else []
        )

    def of(self, quantizer: str, scheme: str) -> dict[str, Result]:
        """By their settings."""
        return {
            result.settings: result
            for result in self._results
            if (result.quantizer, result.scheme) == (quantizer, scheme)
        }

    def add(self, result: Result) -> None:
        if earlier := self.of(result.quantizer, result.scheme).get(result.settings):
            self._results.remove(earlier)
        self._results.append(result)
        print(f"{self._path.stem}: {result}", file=sys.stderr)
        with replacing(self._path) as file:
            file.write(json.dumps(list(map(asdict, self._results)), indent=1).encode())
