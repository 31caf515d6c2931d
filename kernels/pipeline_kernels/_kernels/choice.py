"""The kernel that a dispatch gets by default, and how tuning may change it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline_kernels._kernels.config import Config
from pipeline_kernels._options import KernelOptions


@dataclass(frozen=True)
class Choice:
    """A family that can be tuned has a subclass, which knows the problem."""

    # What reports call the kernel, such as "linear_w4".
    kind: str
    default: Config
    # The dispatch's key in a tuning file. It is empty where there is nothing to tune.
    problem: str = ""
    # It is for calls of up to this many rows, or with 0 for any number.
    row_limit: int = 0
    # The sizes of the call that it is chosen for, where the dispatch has ranges.
    sample: tuple[int, ...] = ()

    def tuned(self, changes: Mapping[str, Any], options: KernelOptions) -> Config:
        """The default with these fields changed, as far as that is legal. Other families' are ignored."""
        return self.default

    def candidates(self, options: KernelOptions) -> Sequence[Config]:
        """The configurations that are worth timing. The default is first."""
        return [self.default]
