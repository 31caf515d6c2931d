"""Everything that decides what one compilation does."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from torch_mlir import ir

from dialect_passes import DEFAULT_PASSES, Pass
from pipeline._runtime.device_info import DeviceInfo
from pipeline_errors import UsageError

Shapes = Mapping[str, Sequence[int]]
Target = str | os.PathLike[str] | DeviceInfo
Hook = Callable[[ir.Module], object]
# Is told what is being done, and how many of how many steps are done. The total is 0 where it is not known.
Progress = Callable[[str, int, int], None]
Precision = Literal["f32", "f16"]


@dataclass(frozen=True)
class Options:
    """`pipeline.compile` describes the fields that it shares."""

    example_inputs: Any = None
    target: Target = "auto"
    shapes: Sequence[Shapes] = ()
    keep: Sequence[str] = ()
    precision: Precision = "f32"
    tuning: bool | str | os.PathLike[str] = True
    passes: Sequence[Pass] = DEFAULT_PASSES
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    # Steps of the `dispatches` phase to leave out.
    without: frozenset[str] = frozenset()
    after_pass: Callable[[str, ir.Module], None] | None = None
    progress: Progress = lambda activity, done, total: None

    def __post_init__(self) -> None:
        if self.precision not in (precisions := get_args(Precision)):
            raise UsageError(f"the precision must be {' or '.join(precisions)}, not {self.precision!r}")
