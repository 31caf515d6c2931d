"""Everything that decides what one compilation does."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from torch_mlir import ir

from dialect_passes import DEFAULT_PASSES, Pass, QuantizeModel, Recipe, Scheme
from pipeline._driver.recipes import as_recipe
from pipeline._runtime.device_info import DeviceInfo
from pipeline_errors import UsageError
from pipeline_ir.custom_kernel import Kernels

if TYPE_CHECKING:
    from pipeline_kernels import Target

# A size, or the least and the most of a range.
SizeOrRange = int | tuple[int, int]
InputShapes = Mapping[str, Sequence[SizeOrRange]]
# For a dict of models, a model's key may hold that one's own.
Shapes = Mapping[str, Sequence[SizeOrRange] | InputShapes | Sequence[InputShapes]]
# By name, or one for every size that lacks its own. In a mapping, that one is under None.
Bounds = int | Mapping[str, int] | Mapping[str | None, int]
# From an input to an output's name or position. For a dict of models, a model's key may hold its own.
StatePairs = Mapping[str, str | int | Mapping[str, str | int]]
AnyTarget: TypeAlias = "str | os.PathLike[str] | DeviceInfo | Target"
Hook = Callable[[ir.Module], object]
# Is told what is being done, and how many of how many steps are done. The total is 0 where it is not known.
Progress = Callable[[str, int, int], None]
Precision = Literal["f32", "f16", "int8"]
# A scheme, a recipe, its fields, or the path of its file.
Quantize = Literal["int8", "int4", "w8a8", "w4a8"] | Recipe | Mapping[str, Any] | str | os.PathLike[str]
# The inputs of several calls, or the path of an `.npz` that holds them.
Calibration = Iterable[Any] | str | os.PathLike[str]

# Positions are counted in f32.
_LONGEST_CONTEXT = 1 << 24
_LARGEST_BOUND = 1 << 30


@dataclass(frozen=True)
class Options:
    """`pipeline.compile` describes the fields that it shares."""

    example_inputs: Any = None
    target: AnyTarget = "auto"
    # In place of this machine's best device: what the target `auto` stands for, and where calibration runs.
    device: DeviceInfo | None = None
    # By input, or by a front end's `Dimension`.
    shapes: Sequence[Mapping[Any, Any]] = ()
    bounds: Mapping[str | None, int] = field(default_factory=dict)
    keep: Sequence[str] = ()
    precision: Precision | None = None
    tuning: bool | str | os.PathLike[str] = True
    passes: Sequence[Pass] = DEFAULT_PASSES
    kernels: Kernels = field(default_factory=Kernels)
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    # The names of optional back-end passes to leave out.
    disabled: frozenset[str] = frozenset()
    after_pass: Callable[[str, ir.Module], None] | None = None
    # Is shown the float module once it is calibrated.
    before_rounding: Hook | None = None
    progress: Progress = lambda activity, done, total: None
    context: int | None = None
    quantize: Quantize | None = None
    calibration: Calibration | None = None
    max_error: float | None = None
    state: StatePairs = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, bound in self.bounds.items():
            if name is not None and not (isinstance(name, str) and name):
                raise UsageError(f"a bound goes by the name of its size, not by {name!r}")
            if type(bound) is not int or not 0 < bound <= _LARGEST_BOUND:
                subject = f"the bound of {name}" if name else "a bound"
                raise UsageError(f"{subject} must be from 1 to {_LARGEST_BOUND:,}, not {bound!r}")
        if self.precision not in (None, *(precisions := get_args(Precision))):
            raise UsageError(f"the precision must be one of {', '.join(precisions)}, not {self.precision!r}")
        if any(isinstance(rewrite, QuantizeModel) for rewrite in self.passes):
            raise UsageError("quantize-model comes before the rewrites. Ask for it with --quantize SCHEME")
        if self.context is not None and not (
            type(self.context) is int and 0 < self.context <= _LONGEST_CONTEXT
        ):
            raise UsageError(
                f"the context must be from 1 to {_LONGEST_CONTEXT:,} tokens, not {self.context!r}"
            )
        if self.quantize is not None and self.quantize not in list(Scheme):
            # A file is read once, and before any long work.
            object.__setattr__(self, "quantize", as_recipe(self.quantize))
        if self.calibration is not None and self.quantize is None and self.max_error is None:
            raise UsageError(
                "--calibration guides --quantize or --max-error: give one, as in --quantize w8a8"
            )
        if (most := self.max_error) is not None:
            if isinstance(most, bool) or not isinstance(most, Real) or not 0 < most < math.inf:
                raise UsageError(f"--max-error must be a positive number, such as 0.01 for 1%, not {most!r}")
            if self.calibration is None:
                raise UsageError(
                    "--max-error needs --calibration: real inputs, on which to measure the error"
                )
