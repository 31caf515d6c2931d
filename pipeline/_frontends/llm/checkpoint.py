"""A language model as its readers hand it over, whatever its files were."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import ml_dtypes
import numpy as np
import numpy.typing as npt

from pipeline._artifact.language import Language
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm.families import Family
from pipeline._frontends.llm.rotary import Rotary
from pipeline._frontends.llm.weights import Matrix
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array

# GGUF and safetensors have the same names for these.
FLOATS: dict[str, npt.DTypeLike] = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
# `--quantize` leaves this tensor in floats, as llama.cpp does: a small error would change which experts run.
ROUTER = "ffn_gate_inp"

_Stored = TypeVar("_Stored")


@dataclass(frozen=True)
class Layer:
    rotary: Rotary
    # The sliding window: how many keys a query sees, its own among them. 0 is all.
    window: int


@dataclass(frozen=True)
class Hyperparameters:
    family: Family
    layers: tuple[Layer, ...]
    width: int
    heads: int
    key_heads: int
    head_width: int
    epsilon: float
    score_scale: float
    # The soft caps, `cap * tanh(x / cap)`, of attention's scores and of the logits. 0 is none.
    score_cap: float
    logit_cap: float
    # Whether the rotation pairs neighbouring features, and not the two halves of a head.
    interleaves_rope: bool
    # How many experts a token goes through, and whether their shares are made to sum to one.
    chosen_experts: int
    normalizes_shares: bool

    def __post_init__(self) -> None:
        if self.heads % self.key_heads:
            raise ModelError(f"{self.heads} heads cannot share {self.key_heads} heads of keys evenly")
        if not all(0 < 2 * len(layer.rotary.frequencies) <= self.head_width for layer in self.layers):
            raise ModelError(f"the rotary embedding does not fit heads of {self.head_width} features")


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer's files and settings. A model without one has the defaults, and still gives logits."""

    files: dict[str, bytes] = field(default_factory=dict)
    # The number of tokens.
    size: int = 0
    # Its context, batch and vocabulary size are filled in once the model is built.
    language: Language = field(default_factory=Language)


class Checkpoint(ABC, Generic[_Stored]):
    """Tensors go by their names in GGUF, such as `blk.0.attn_q.weight`."""

    path: Path
    # The most tokens that the model was trained on.
    trained_context: int
    # Both go by the file's own names. `unread` has those that nothing has asked for.
    _tensors: dict[str, _Stored]
    unread: dict[str, _Stored]

    @abstractmethod
    def hyperparameters(self, context: int) -> Hyperparameters:
        """Some rotary embeddings depend on the context."""

    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def matrix(self, name: str) -> Matrix:
        """[outputs, inputs]."""

    @abstractmethod
    def experts(self, name: str) -> list[Matrix]: ...

    @abstractmethod
    def vector(self, name: str) -> Array:
        """A bias or a norm's gain, in f32."""

    def own_name(self, name: str) -> str:
        return name

    def _take(self, own_name: str) -> _Stored:
        if own_name not in self._tensors:
            raise ModelError(f"{self.path} lacks the tensor {own_name}")
        self.unread.pop(own_name, None)
        return self._tensors[own_name]

    @contextmanager
    def naming(self, tensor: str) -> Iterator[None]:
        try:
            yield
        except (CompileError, ModelError) as error:
            raise type(error)(f"{self.path}: the tensor {tensor}: {error}") from None


def suppressed_tokens(settings: Settings) -> tuple[int, ...]:
    return tuple(token for token in settings.items("suppress_tokens", int, default=[]) if token >= 0)


def recommended_sampling(settings: Settings, keys: Mapping[str, str]) -> dict[str, float]:
    """`keys` gives the setting for each of `generate`'s keywords."""
    return {
        name: max(settings.count(key, least=-1), 0)
        if name == "top_k"
        else settings.number(key, may_be_zero=True)
        for name, key in keys.items()
        if settings.has(key)
    }
