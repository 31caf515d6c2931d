"""Which kernel a dispatch gets."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch_mlir import ir

from dialect_passes._ir.dtypes import bit_width, is_float
from dialect_passes._ir.signature import KEPT
from dialect_passes._ir.traversal import nested_ops
from pipeline_errors import UsageError
from pipeline_kernels._analysis.bindings import updated_argument
from pipeline_kernels._analysis.contraction import Contraction, stored_type
from pipeline_kernels._analysis.ops import returned_values, size_of, top_level_ops, type_of
from pipeline_kernels._analysis.records import CONFIG, KERNEL, set_text, text, to_attribute
from pipeline_kernels._emit.kernel import Kernel
from pipeline_kernels._kernels import defaults, tuning
from pipeline_kernels._kernels.attention import Attention, emit_attention
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.general import emit_general
from pipeline_kernels._kernels.rows import emit_rows, reductions_in
from pipeline_kernels._kernels.tiles import Linear
from pipeline_kernels._kernels.update import emit_update
from pipeline_kernels._kernels.variants import emit_linears, legalize
from pipeline_kernels._options import Options


@dataclass(frozen=True)
class Choice:
    """`problem` is what a tuning file knows a dispatch by. It is empty where there is nothing to tune."""

    kind: str
    emit: Callable[[Kernel, Config], None]
    default: Config
    problem: str = ""
    flops: int = 0
    # The nearest configuration to a given one that the problem and the target allow, and those worth timing.
    legalize: Callable[[Config], Config] = lambda config: config
    candidates: Callable[[], list[Config]] = list


def choose(function: ir.Operation, options: Options) -> Choice:
    target, contractions = options.target, Contraction.all_in(function)
    flops = sum(2 * math.prod(each.sizes) for each in contractions)
    if attention := Attention.find(function):
        return Choice("attention", emit_attention, defaults.for_attention(attention, target), flops=flops)
    if contractions and not contractions[0].is_depthwise:
        linears = Linear.all_in(function)
        first = contractions[0]
        kind = f"{'conv' if first.sizes.groups > 1 and first.scale is None else 'linear'}_{_scheme(first)}"
        shapes = "+".join("x".join(map(str, each.sizes)) for each in contractions)
        default = legalize(defaults.for_linears(linears, options), linears, options)
        return Choice(
            kind,
            emit_linears,
            default,
            f"{kind} {shapes}" + " f16" * (options.precision == "f16"),
            flops,
            lambda config: legalize(config, linears, options),
            lambda: tuning.candidates(default, linears, options),
        )
    results, reductions = returned_values(function), reductions_in(function)
    general = defaults.for_elements(max(map(size_of, results)), target, has_loops=bool(reductions))
    if contractions:
        return Choice(f"depthwise_{_scheme(contractions[0])}", emit_general, general, flops=flops)
    if updated_argument(function) is not None:
        return Choice(
            "scatter", emit_update, defaults.for_elements(size_of(results[0].owner.operands[0]), target)
        )
    if reductions:
        config, rows = defaults.for_rows(reductions, target), size_of(reductions[0].op.results[0])
        is_fed_back = any(size_of(result) > rows for result in results)
        if is_fed_back or config.lanes > 1 or len(results) > 1 or len(reductions) > 1:
            return Choice("rows" if is_fed_back else "reduction", emit_rows, config)
        return Choice("reduction", emit_general, general)
    is_gather = any(op.name == "tensor.extract" for op in nested_ops(function))
    return Choice("gather" if is_gather else "elementwise", emit_general, general)


def select_kernel(function: ir.Operation, options: Options) -> None:
    """Records the kernel's kind and its configuration on a dispatch."""
    choice = choose(function, options)
    changes = options.tuning.get(choice.problem, options.tuning.get("*", {})) if choice.problem else {}
    known: dict[str, Any] = dataclasses.asdict(choice.default)
    if wrong := [name for name, value in changes.items() if type(value) is not type(known.get(name))]:
        raise UsageError(f"the tuning for {choice.problem} has a wrong or unknown {wrong[0]!r}")
    kept = next(filter(None, (text(op, KEPT) for op in top_level_ops(function))), None)
    set_text(function, KERNEL, kept or choice.kind)
    function.attributes[CONFIG] = to_attribute(choice.legalize(Config(**known | dict[str, Any](changes))))


def _scheme(contraction: Contraction) -> str:
    """Such as `w4` for packed weights and float inputs, `w8a8` for a sum in integers, or `f32`."""
    weights = stored_type(contraction.right)
    if type_of(contraction.left) != "f32":
        inputs = stored_type(contraction.left)
        return f"w{bit_width(weights)}a{16 if inputs == 'i16' else 8}"
    if not is_float(weights):
        return f"w{bit_width(weights)}"
    return f"wf{bit_width(weights)}" if bit_width(weights) <= 8 else weights
