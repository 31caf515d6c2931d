"""Which kernel a dispatch of linears gets, and what a tuning file calls its problem."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.sizes import evaluate
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.contraction import Contraction, ContractionSizes, stored_type
from pipeline_kernels._analysis.extents import box_of
from pipeline_kernels._analysis.prologue import prologue_of
from pipeline_kernels._kernels.choice import Choice
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.linear.candidates import candidates
from pipeline_kernels._kernels.linear.config import LinearConfig
from pipeline_kernels._kernels.linear.defaults import default_config
from pipeline_kernels._kernels.linear.matrix import MatrixConfig
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.staged import StagedConfig
from pipeline_kernels._kernels.linear.vector import VectorConfig
from pipeline_kernels._options import KernelOptions

FAMILIES = (RegistersConfig, StagedConfig, VectorConfig, MatrixConfig)


@dataclass(frozen=True, kw_only=True)
class LinearChoice(Choice):
    default: LinearConfig
    linears: list[Linear]

    def tuned(self, changes: Mapping[str, Any], options: KernelOptions) -> Config:
        name = changes.get("variant", self.default.family)
        family = next((family for family in FAMILIES if family.family == name), RegistersConfig)
        # The device was tuned before its matrices were turned off.
        if family is MatrixConfig and not options.target.matrices:
            return self.default
        # Only a linear of few rows has a prologue, which takes part of the memory that tiles are staged in.
        if family in (StagedConfig, MatrixConfig) and prologue_of(self.linears[0].contractions[0].op.parent):
            family = RegistersConfig
        return family.like({**self.default.fields(), **changes}).legal(self.linears, options)

    def candidates(self, options: KernelOptions) -> Sequence[Config]:
        return candidates(self.default, self.linears, options)


def choose_linear(
    contractions: list[Contraction], linears: list[Linear], options: KernelOptions, sample: tuple[int, ...]
) -> Choice:
    linears, first = [replace(linear, sample=sample) for linear in linears], contractions[0]
    kind = f"{'conv' if first.sizes.groups > 1 and first.scale is None else 'linear'}_{scheme_of(first)}"
    shapes = "+".join(shape_text(contraction, sample) for contraction in contractions)
    problem = f"{kind} {shapes} f16" if options.rounds_to_f16 else f"{kind} {shapes}"
    default = default_config(linears, options).legal(linears, options)
    return LinearChoice(kind, problem=problem, default=default, linears=linears)


def scheme_of(contraction: Contraction) -> str:
    """Such as `w4` for packed weights and float inputs, `w8a8` for a sum in integers, or `f32`."""
    weights = stored_type(contraction.right)
    if type_of(contraction.left) != "f32":
        inputs = stored_type(contraction.left)
        return f"w{bit_width(weights)}a{16 if inputs == 'i16' else 8}"
    if not is_float(weights):
        return f"w{bit_width(weights)}"
    return f"wf{bit_width(weights)}" if bit_width(weights) <= 8 else weights


def shape_text(contraction: Contraction, sample: tuple[int, ...]) -> str:
    """The same whether a float sum scales its weights or its groups."""
    counts = (evaluate(extent.valid, sample) for extent in box_of(contraction.result))
    sizes = ContractionSizes._make([*counts, *contraction.sizes[3:]])
    if contraction.scale is not None and contraction.product_type == "f32":
        sizes = sizes._replace(groups=1, depth=sizes.groups * sizes.depth)
    return "x".join(map(str, sizes))
