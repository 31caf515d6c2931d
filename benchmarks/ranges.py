"""MiniLM compiled for a range of sizes, beside an artifact for each size alone."""

import time
from functools import partial
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import pipeline
from benchmarks.table import Table
from benchmarks.trial import TrialSettings, take_turns

RANGE = ((1, 8), (1, 512))
SIZES = ((1, 13), (3, 70), (8, 512))
FILES = {"float": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}


def _compile(path: str, shape: Any) -> tuple[pipeline.Artifact, float]:
    """And its CPU time. It is the second of two, so that neither kind pays for imports."""
    for _ in range(2):
        start = time.process_time()
        artifact = pipeline.compile(path, shapes={"input_ids": shape}, tuning=False)
    return artifact, time.process_time() - start


def run(settings: TrialSettings) -> Table:
    table, random = Table("One artifact for 1..8×1..512"), np.random.default_rng(0)
    for kind, name in FILES.items():
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        ranged, ranged_seconds = _compile(path, RANGE)
        for size in SIZES:
            static, static_seconds = _compile(path, size)
            inputs = (random.integers(1000, 20000, size), np.ones(size, np.int64), np.zeros(size, np.int64))
            with pipeline.load(ranged) as first, pipeline.load(static) as second:
                ours, alone = take_turns([partial(model, *inputs) for model in (first, second)], settings)
            table.rows.append(
                {
                    "MiniLM": f"{kind}, {size[0]}×{size[1]}",
                    "Ranged, ms": ours,
                    "Static, ms": alone,
                    "Time ratio": ours / alone,
                    "Compile time ratio": ranged_seconds / static_seconds,
                }
            )
    return table
