"""Our quantizer, by the one command that a user types. What it writes is run on the device."""

import re
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

import pipeline
from benchmarks.linear import OURS
from benchmarks.problem import Array
from benchmarks.quantizers import ao
from benchmarks.quantizers.results import PLAIN, TIMED, Attempt, Result, bounded
from benchmarks.quantizers.subjects import Samples, Subject
from benchmarks.trial import TrialSettings, take_turns
from pipeline._tools.report.summary import memory_bytes


@dataclass(frozen=True)
class Commands:
    """Each replaces the subject's artifact in `folder`."""

    subject: Subject
    folder: Path

    def plain(self, scheme: str) -> Result:
        return self._result(scheme, PLAIN, self.quantize(scheme))

    def searched(self, scheme: str, error: float) -> Result:
        """The search needs samples, which make activations static. For a dynamic scheme they stay floats."""
        flags = ["--quantize", scheme.removesuffix("-static")] if scheme.endswith("-static") else []
        return self._result(scheme, bounded(error), self._compile(*flags, *bounded(error).split(), data=True))

    def timed(self, settings: TrialSettings) -> Result:
        """Static w8a8, in turns with the network from each of PT2E's quantizers, which we compile too."""
        path, example = self.quantize("w8a8-static", "--dim", "batch_size=1"), self.subject.example
        own = pipeline.Artifact.read(path)
        theirs = [
            pipeline.compile(network, example, tuning=False) for network in ao.pt2e_networks(self.subject)
        ]
        inputs = [tensor.numpy() for tensor in example]
        calls = [partial(pipeline.load(artifact), *inputs) for artifact in (own, *theirs)]
        own_time, *times = take_turns(calls, settings)
        result = self._result("w8a8-static", TIMED, path)
        return replace(result, float_tensors=float_tensors(own), time_ratio=own_time / min(times))

    def quantize(self, scheme: str, *flags: str) -> Path:
        name, _, kind = scheme.partition("-")
        return self._compile("--quantize", name, *flags, data=kind == "static")

    def _compile(self, *flags: str, data: bool) -> Path:
        path = self.folder / f"{self.subject.name}.vkm"
        if data:
            np.savez(samples := path.with_suffix(".npz"), **self.subject.calibration)
            flags = (*flags, "--calibration", str(samples))
        command = ["pipeline", "compile", self.subject.repository, *flags, "--no-tuning", "-o", path]
        subprocess.run([sys.executable, "-m", *command], stdout=subprocess.DEVNULL, check=True)
        return path

    def _result(self, scheme: str, settings: str, path: Path) -> Result:
        def run() -> tuple[int, Array]:
            artifact = pipeline.Artifact.read(path)
            size = memory_bytes(artifact.manifest)["weight_bytes"]
            with pipeline.load(artifact) as model:
                return size, self.subject.outputs(partial(_first_output, model))

        result = self.subject.result(OURS, Attempt(scheme, settings, run))
        return replace(result, file=path.stat().st_size / self.subject.float_bytes)


def float_tensors(artifact: pipeline.Artifact) -> int:
    """How many are written from the first layer on, and before the last."""
    (entry,), kernels = artifact.manifest.entry_points, artifact.manifest.kernels
    kinds = [kernels[dispatch.kernel].kind for dispatch in entry.dispatches]
    first, *_, last = (index for index, kind in enumerate(kinds) if re.match("linear|conv", kind))
    written = {value for dispatch in entry.dispatches[first:last] for value in dispatch.writes}
    return sum("f" in entry.values[value].dtype for value in written)


def _first_output(model: pipeline.Model, sample: Samples) -> Array:
    outputs = model(**sample)
    return outputs[0] if isinstance(outputs, tuple) else outputs
