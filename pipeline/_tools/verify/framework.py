"""What a verification needs of the framework that a model comes from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from pipeline._frontends.common.shapes import Shapes
from pipeline._tools.verify.trials import Trial
from pipeline_errors import PipelineError
from pipeline_ir.dtypes import Array


class NoAnswerError(PipelineError):
    """The framework is absent, or cannot run the model. That says nothing about our import."""


@dataclass(frozen=True)
class Answer:
    outputs: list[Array]
    # After the call. A cache may hold only the part that is written.
    state: Mapping[str, Array]
    inputs: Sequence[Array]
    # Why the framework's own numbers may be wrong here, if they may.
    doubt: str = ""
    # Whether we promise its very integers, wherever the floats that they come from agree.
    has_exact_codes: bool = False
    # Whether it is no more than its layers in turn. Floats that agree in each may still drift apart over all,
    # as where a sigmoid magnifies the last bit of a large sum.
    may_drift: bool = False


@dataclass(frozen=True)
class LayerResult:
    """A result of one of the model's ops."""

    name: str
    # An inexact op may be one code off. A subgraph may hold many layers, and drift as a whole model does.
    kind: Literal["exact", "inexact", "subgraph"]


class Exchange(Protocol):
    def __call__(
        self, position: int, theirs: Array, operands: Iterable[Array], *, is_doubtful: bool = False
    ) -> Array:
        """Takes the framework's result for a layer, and returns the value for it to continue with."""


@dataclass(frozen=True)
class LayeredCall:
    """A trial's call, set up so that the result of each layer can be compared."""

    layers: Sequence[LayerResult]
    # The model with those results as its outputs, for us to import, and its inputs by name.
    source: Any
    inputs: Mapping[str, Array]
    # Runs the framework.
    run: Callable[[Exchange], Answer]
    # Where `source` does not itself have the shapes of the inputs.
    shapes: Sequence[Shapes] = ()


class Framework(Protocol):
    def run(self, trial: Trial) -> Answer:
        """All of the trial's calls, from the framework's own initial state."""

    def layered(self, trial: Trial) -> AbstractContextManager[LayeredCall]: ...
