"""What the configurations of attention's families share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace

from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._targets import Target


@dataclass(frozen=True, kw_only=True)
class AttentionConfig(Config):
    """What attention's families share."""

    rows: int = 1
    # How many keys one iteration of the loop takes.
    keys: int = 2

    @abstractmethod
    def legal(self, attention: Attention, target: Target) -> AttentionConfig | None:
        """The nearest configuration of this family that the problem and the target allow, if any."""

    @abstractmethod
    def invocations(self, attention: Attention, target: Target) -> int: ...

    @abstractmethod
    def emit_attention(self, kernel: Kernel, attention: Attention) -> None: ...

    def emit(self, kernel: Kernel) -> None:
        attention = Attention.find(kernel.function)
        assert attention is not None
        self.emit_attention(kernel, replace(attention, row_limit=kernel.row_limit))
