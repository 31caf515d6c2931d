"""A tuning case: the candidate kernels for one problem, which must all give the same results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline._artifact import Artifact
from pipeline._artifact.dtypes import numpy_dtype
from pipeline._artifact.manifest import TensorInfo
from pipeline._runtime.arrays import Array
from pipeline._runtime.tuning_file import Config


@dataclass(frozen=True)
class Candidate:
    """`build` gives a program of one entry point. It may be slow, so it waits until the program is needed."""

    config: Config
    build: Callable[[], Artifact]


@dataclass(frozen=True)
class Case:
    """The first candidate is the default."""

    name: str
    candidates: tuple[Candidate, ...]
    # For each input, bytes that repeat until they fill it. This keeps large weights out of a bundle.
    inputs: tuple[bytes, ...]
    # The relative L2 error allowed in a float result. Unless this is 0, an integer may be one apart.
    tolerance: float
    # Its share of the model's work, in any unit.
    weight: int = 1
    # The right results, in the same form. Without them, the default's count as right.
    expected: tuple[bytes, ...] = ()


def fill(patterns: Sequence[bytes], tensors: Sequence[TensorInfo]) -> list[Array]:
    return [
        np.resize(np.frombuffer(pattern, numpy_dtype(tensor.dtype)), tensor.shape)
        for pattern, tensor in zip(patterns, tensors, strict=True)
    ]
