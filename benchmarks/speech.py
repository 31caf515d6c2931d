"""Piper and an LSTM beside ONNX Runtime. Each is compiled once, for a range of lengths."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import pipeline
from benchmarks.models import add_row, time_peers
from benchmarks.table import Table
from benchmarks.trial import TrialSettings

if TYPE_CHECKING:
    import onnx

VOICE = "en_US-ljspeech-medium"
# The quick brown fox jumps over the lazy dog.
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."  # noqa: RUF001
FEATURES, MOST_STEPS = 128, 4096
# The first runs as one dispatch, and the second as several for each step.
UNITS = (128, 256)
STEPS = (16, 512)


def run(settings: TrialSettings) -> Table:
    import onnx

    import speak
    from onnx_import.zoo import Sample

    table = Table("Loops and measured sizes, host to host, in ms")

    def compare(sample: Sample, artifact: pipeline.Artifact) -> None:
        with tempfile.TemporaryDirectory() as folder:
            peers = time_peers(sample.save(Path(folder)), sample.feeds, sample.expected, settings)
        add_row(table, artifact, sample, peers, settings)

    path, config = (
        speak.download(VOICE, ".onnx"),
        json.loads(speak.download(VOICE, ".onnx.json").read_bytes()),
    )
    feeds = speak.inputs_for(PHONEMES, config) | {"scales": np.array([0, 1, 0], np.float32)}
    piper = Sample("Piper", onnx.load(path), feeds, 1e-3)
    compare(piper, speak.compile_voice(path))
    seconds = piper.expected.size / config["audio"]["sample_rate"]
    table.notes.append(f"Piper is {VOICE}, with its noise at zero. It speaks for {seconds:.1f} s.")

    random = np.random.default_rng(0)
    for units in UNITS:
        artifact = pipeline.compile(lstm := _lstm(units), dims={"steps": (1, MOST_STEPS)}, tuning=False)
        for steps in STEPS:
            feeds = {"x": random.standard_normal((steps, 1, FEATURES), np.float32)}
            compare(Sample(f"LSTM {units}, {steps} steps", lstm, feeds, 1e-4), artifact)
    table.notes.append(
        f"Each LSTM has {FEATURES} inputs and so many units, and takes up to {MOST_STEPS:,} steps."
    )
    return table


def _lstm(units: int) -> "onnx.ModelProto":
    from onnx_import.graphs import Graph, floats

    graph, shapes = Graph(), ((4 * units, FEATURES), (4 * units, units), (8 * units,))
    x = graph.input(floats(1, 1, FEATURES), "x", ["steps", 1, FEATURES])
    return graph.model(
        graph.LSTM(x, *(floats(1, *shape) / units**0.5 for shape in shapes), hidden_size=units)
    )
