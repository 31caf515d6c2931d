"""What a caller may choose about the back end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from pipeline_kernels._targets import Target


@dataclass(frozen=True)
class Options:
    target: Target
    # "f16" lets cooperative matrices round float operands to f16. They still accumulate in f32.
    precision: Literal["f32", "f16"] = "f32"
    # By problem, the fields of a `Config` to use in place of the target's default. "*" is every problem.
    tuning: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    # Steps to leave out, to measure what they are worth: "assign-layouts".
    without: frozenset[str] = frozenset()
    # Told how many dispatches have their kernel, and of how many.
    progress: Callable[[int, int], None] | None = None

    @property
    def assigns_layouts(self) -> bool:
        return "assign-layouts" not in self.without
