"""This project, through its public interface and with default settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pipeline
from benchmarks.problem import Array, Linear
from benchmarks.trial import Run


def linear_source(linear: Linear) -> Any:
    from benchmarks.onnx_linear import nbits_model, qdq_model

    return nbits_model(linear) if linear.scheme == "w4" else qdq_model(linear)


def linear(linear: Linear) -> Run:
    model, x = pipeline.load(pipeline.compile(linear_source(linear), tuning=False)), linear.x
    return lambda: model(x)


def model(artifact: Path, inputs: Sequence[Array]) -> Run:
    loaded = pipeline.load(artifact)

    def run() -> Array:
        results = loaded(*inputs)
        return results[0] if isinstance(results, tuple) else results

    return run
