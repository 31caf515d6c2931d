"""Which kernel attention gets, and what a tuning file calls its problem."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipeline_ir.sizes import evaluate
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.contraction import stored_type
from pipeline_kernels._kernels.attention.candidates import candidates
from pipeline_kernels._kernels.attention.config import AttentionConfig
from pipeline_kernels._kernels.attention.defaults import default_config
from pipeline_kernels._kernels.attention.matrix import MatrixAttentionConfig
from pipeline_kernels._kernels.attention.registers import RegisterAttentionConfig
from pipeline_kernels._kernels.attention.staged import StagedAttentionConfig
from pipeline_kernels._kernels.choice import Choice
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._options import KernelOptions

FAMILIES = (RegisterAttentionConfig, StagedAttentionConfig, MatrixAttentionConfig)


@dataclass(frozen=True, kw_only=True)
class AttentionChoice(Choice):
    default: AttentionConfig
    attention: Attention

    def tuned(self, changes: Mapping[str, Any], options: KernelOptions) -> Config:
        """Changes that name none of attention's families are meant for the linears."""
        family = next((family for family in FAMILIES if family.family == changes.get("variant")), None)
        if family is None:
            return self.default
        kept = self.default.fields() if isinstance(self.default, family) else {}
        return family.like({**kept, **changes}).legal(self.attention, options.target) or self.default

    def candidates(self, options: KernelOptions) -> Sequence[Config]:
        return candidates(self.default, self.attention, options.target)


def choose_attention(attention: Attention, options: KernelOptions, sample: tuple[int, ...]) -> Choice:
    attention = replace(attention, sample=sample)
    default = default_config(attention, options.target)
    return AttentionChoice("attention", problem=_problem(attention), default=default, attention=attention)


def _problem(attention: Attention) -> str:
    sizes = (
        attention.groups,
        attention.heads,
        attention.rows // attention.heads,
        evaluate(attention.valid_keys, attention.sample),
        attention.depth,
        attention.width,
    )
    problem = f"attention_{stored_type(attention.scores.right)} {'x'.join(map(str, sizes))}"
    return f"{problem} f16" if attention.rounds_weights else problem
