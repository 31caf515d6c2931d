"""Which kernel a dispatch gets."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch_mlir import ir

from pipeline_errors import UsageError
from pipeline_ir.attributes import CONFIG, KEPT, KERNEL, ROWS
from pipeline_ir.attributes.records import Configuration
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.ranges import symbols_in
from pipeline_ir.sizes import Dim, evaluate, maximum
from pipeline_ir.traversal import nested_ops, returned_values, top_level_ops
from pipeline_ir.values import size_of, type_of
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.bindings import updated_arguments
from pipeline_kernels._analysis.contraction import Contraction, Sizes, stored_type
from pipeline_kernels._analysis.extents import box_of
from pipeline_kernels._analysis.ops import computes_doubles, written_value
from pipeline_kernels._analysis.prologue import prologue_of
from pipeline_kernels._analysis.variants import Variant, set_variants
from pipeline_kernels._kernels import attention_defaults, defaults, tuning
from pipeline_kernels._kernels.attention import AttentionConfig
from pipeline_kernels._kernels.attention_matrix import MatrixAttentionConfig
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.general import GeneralConfig
from pipeline_kernels._kernels.heads import HeadsConfig
from pipeline_kernels._kernels.linear import RegistersConfig
from pipeline_kernels._kernels.matrix import MatrixConfig
from pipeline_kernels._kernels.prologue import ResultRowsConfig
from pipeline_kernels._kernels.rows import RowsConfig, reductions_in
from pipeline_kernels._kernels.samples import row_limits, samples
from pipeline_kernels._kernels.staged import StagedConfig
from pipeline_kernels._kernels.tiles import Linear, LinearConfig
from pipeline_kernels._kernels.update import UpdateConfig
from pipeline_kernels._kernels.vector import VectorConfig
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

_LINEARS = {each.variant: each for each in (RegistersConfig, StagedConfig, VectorConfig, MatrixConfig)}
_ATTENTIONS = {each.variant: each for each in (AttentionConfig, MatrixAttentionConfig)}
_FAMILIES: dict[str, type[Config]] = {
    **{each.variant: each for each in (GeneralConfig, UpdateConfig, RowsConfig, ResultRowsConfig)},
    **_ATTENTIONS,
    **_LINEARS,
}
_TUNABLE = {
    name: type(value)
    for each in (*_LINEARS.values(), *_ATTENTIONS.values())
    for name, value in each().fields().items()
}


@dataclass(frozen=True)
class Choice:
    """`problem` is what a tuning file knows a dispatch by. It is empty where there is nothing to tune."""

    kind: str
    default: Config
    problem: str = ""
    linears: list[Linear] = field(default_factory=list)
    # It is for calls of up to so many rows, or with 0 of any number, and is made for the sizes in `sample`.
    row_limit: int = 0
    sample: tuple[int, ...] = ()

    def tuned(self, changes: Mapping[str, Any], options: KernelOptions) -> Config:
        """The default with these changes, as far as they are legal. Other families' fields do not count."""
        if not changes:
            return self.default
        if wrong := [name for name, value in changes.items() if type(value) is not _TUNABLE.get(name)]:
            raise UsageError(f"the tuning for {self.problem} has a wrong or unknown {wrong[0]!r}")
        return self._changed(changes, options)

    def _changed(self, changes: Mapping[str, Any], options: KernelOptions) -> Config:
        family = _LINEARS.get(changes.get("variant", self.default.variant), RegistersConfig)
        # Only a linear of few rows has a prologue, which takes part of the memory that tiles are staged in.
        if family in (StagedConfig, MatrixConfig) and prologue_of(self.linears[0].contractions[0].op.parent):
            family = RegistersConfig
        return family.like({**self.default.fields(), **changes}).legal(self.linears, options)

    def candidates(self, options: KernelOptions) -> Sequence[Config]:
        assert isinstance(self.default, LinearConfig)
        return tuning.candidates(self.default, self.linears, options)


@dataclass(frozen=True, kw_only=True)
class _AttentionChoice(Choice):
    default: HeadsConfig
    attention: Attention

    def _changed(self, changes: Mapping[str, Any], options: KernelOptions) -> Config:
        """Changes that name none of attention's variants are meant for the linears."""
        if (family := _ATTENTIONS.get(changes.get("variant", ""))) is None:
            return self.default
        kept = self.default.fields() if isinstance(self.default, family) else {}
        return family.like({**kept, **changes}).legal(self.attention, options.target) or self.default

    def candidates(self, options: KernelOptions) -> Sequence[Config]:
        return attention_defaults.candidates(self.default, self.attention, options.target)


def choose(function: ir.Operation, options: KernelOptions) -> tuple[Dim, list[Choice]]:
    """The number of rows, and a choice for each part of its range, from the fewest on."""
    contractions, symbols = Contraction.all_in(function), symbols_in(function)
    if attention := Attention.find(function):
        rows, make = attention.extents[1].valid, partial(_for_attention, attention, options)
    elif contractions and not contractions[0].is_depthwise:
        linears = Linear.all_in(function)
        rows, make = (
            maximum(*(each.counts[1] for each in linears)),
            partial(_for_linears, contractions, linears, options),
        )
    else:
        return 0, [_for_elements(function, contractions, options.target)]
    is_packed = bool(symbols) and any(defaults.needs_tall_tiles(each) for each in contractions)
    parts = (
        samples(rows, symbols, row_limits(options.target, needs_tall_tiles=is_packed))
        if symbols
        else [(0, ())]
    )
    return rows, [replace(make(sample), row_limit=limit, sample=sample) for limit, sample in parts]


def _for_attention(attention: Attention, options: KernelOptions, sample: tuple[int, ...]) -> Choice:
    attention = replace(attention, sample=sample)
    default = attention_defaults.for_attention(attention, options.target)
    return _AttentionChoice(
        "attention", problem=_attention_problem(attention), default=default, attention=attention
    )


def _for_linears(
    contractions: list[Contraction], linears: list[Linear], options: KernelOptions, sample: tuple[int, ...]
) -> Choice:
    linears, first = [replace(each, sample=sample) for each in linears], contractions[0]
    kind = f"{'conv' if first.sizes.groups > 1 and first.scale is None else 'linear'}_{_scheme(first)}"
    shapes = "+".join(_shape(each, sample) for each in contractions)
    problem = f"{kind} {shapes} f16" if options.precision == "f16" else f"{kind} {shapes}"
    return Choice(kind, defaults.for_linears(linears, options).legal(linears, options), problem, linears)


def _for_elements(function: ir.Operation, contractions: list[Contraction], target: Target) -> Choice:
    results, reductions = returned_values(function), reductions_in(function)
    is_long = bool(reductions) or computes_doubles(function)
    general = defaults.for_elements(max(map(size_of, results)), target, is_long=is_long)
    if contractions:
        return Choice(f"depthwise_{_scheme(contractions[0])}", general)
    if prologue_of(function):
        config = defaults.for_rows(reductions, target)
        return Choice(
            "rows", ResultRowsConfig(lanes=config.lanes, workgroup=max(config.lanes, config.workgroup))
        )
    if updated_arguments(function):
        written = max(size_of(written_value(each)) for each in results)
        return Choice("scatter", UpdateConfig.like(defaults.for_elements(written, target).fields()))
    if reductions:
        config, rows = defaults.for_rows(reductions, target), size_of(reductions[0].op.results[0])
        is_fed_back = any(size_of(result) > rows for result in results)
        if is_fed_back or config.lanes > 1 or len(results) > 1 or len(reductions) > 1:
            return Choice("rows" if is_fed_back else "reduction", config)
        return Choice("reduction", general)
    is_gather = any(op.name == "tensor.extract" and op.parent != function for op in nested_ops(function))
    return Choice("gather" if is_gather else "elementwise", general)


def select_kernel(function: ir.Operation, options: KernelOptions) -> None:
    """Records on a dispatch the kind of its kernel, and its variants."""
    rows, choices = choose(function, options)
    KERNEL.set(function, next(filter(None, map(KEPT.get, top_level_ops(function))), choices[0].kind))
    variants = list[Variant]()
    for choice in choices:
        changes = options.tuning.get(choice.problem, options.tuning.get("*", {})) if choice.problem else {}
        configuration = choice.tuned(changes, options).configuration()
        if variants and variants[-1].configuration == configuration:
            variants.pop()
        variants.append(Variant(configuration, choice.problem, choice.row_limit))
    set_variants(function, variants)
    if len(variants) > 1:
        ROWS.set(function, rows)


def configs_of(dispatch: ir.Operation) -> list[Config]:
    """One for each variant. An unknown family or field, as from an edit, is a `CompileError`."""
    try:
        return [_config(configuration) for configuration in CONFIG.of(dispatch)]
    except ValueError as error:
        raise CONFIG.refusal(error, dispatch) from None


def _config(configuration: Configuration) -> Config:
    if (family := _FAMILIES.get(configuration.family)) is None:
        raise ValueError(
            f"there is no kernel {configuration.family!r}. The kernels are {', '.join(_FAMILIES)}"
        )
    defaults = {field.name: field.default for field in dataclasses.fields(family)}
    for name, value in configuration.fields:
        if name not in defaults:
            raise ValueError(f"{family.variant} has no field {name}. Its fields are {', '.join(defaults)}")
        if type(value) is not type(defaults[name]):
            raise ValueError(f"{name} takes {'true or false' if type(value) is int else 'a number'}")
        if type(value) is int and value < min(defaults[name], 1):
            raise ValueError(f"{name} must be at least 1")
    return family.like(dict(configuration.fields))


def _attention_problem(attention: Attention) -> str:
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


def _shape(contraction: Contraction, sample: tuple[int, ...]) -> str:
    """The same whether a float sum scales its weights or its groups."""
    counts = (evaluate(each.valid, sample) for each in box_of(contraction.result))
    sizes = Sizes._make([*counts, *contraction.sizes[3:]])
    if contraction.scale is not None and contraction.product_type == "f32":
        sizes = sizes._replace(groups=1, depth=sizes.groups * sizes.depth)
    return "x".join(map(str, sizes))


def _scheme(contraction: Contraction) -> str:
    """Such as `w4` for packed weights and float inputs, `w8a8` for a sum in integers, or `f32`."""
    weights = stored_type(contraction.right)
    if type_of(contraction.left) != "f32":
        inputs = stored_type(contraction.left)
        return f"w{bit_width(weights)}a{16 if inputs == 'i16' else 8}"
    if not is_float(weights):
        return f"w{bit_width(weights)}"
    return f"wf{bit_width(weights)}" if bit_width(weights) <= 8 else weights
