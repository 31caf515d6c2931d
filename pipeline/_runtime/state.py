"""Checking the state that a caller sets."""

from collections.abc import Mapping
from numbers import Integral

import numpy as np

from pipeline._artifact.manifest import TensorInfo
from pipeline._runtime.arrays import Array
from pipeline._runtime.signature import conform
from pipeline_errors import InputError

# The state of the random ops: the seed, and then the number of calls since it was set, each in two words.
RANDOM_STATE = "random"
_MOST_NAMES = 8


def checked_state(pieces: Mapping[str, TensorInfo], given: object) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise InputError(f"the state must be a dict by name, as state() gives, not a {type(given).__name__}")
    for name in given:
        if name not in pieces:
            names = ", ".join([*pieces][:_MOST_NAMES]) + ", ..." * (len(pieces) > _MOST_NAMES)
            raise InputError(f"there is no state named {name!r}. The model has {names or 'none'}")
    return {name: np.asarray(conform(value, pieces[name], "state")) for name, value in given.items()}


def seeded_state(pieces: Mapping[str, TensorInfo], seed: int) -> dict[str, Array]:
    """Empty for a model that draws no random numbers."""
    if not isinstance(seed, Integral) or not 0 <= seed < 1 << 64:
        raise InputError(f"a seed is a whole number from 0 to 2**64 - 1, not {seed!r}")
    high, low = divmod(int(seed), 1 << 32)
    words = np.array([low, high, 0, 0], np.uint32)
    return {name: words for name, piece in pieces.items() if is_random_state(piece)}


def is_random_state(piece: TensorInfo) -> bool:
    return (piece.name, piece.shape, piece.dtype) == (RANDOM_STATE, (4,), "uint32")
