"""The patterns among a plugin's that lower opaque ops, run apart from the rewrites."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch_mlir import ir

from dialect_passes._rewriting.driver import apply_rules
from dialect_passes._rewriting.passes import Pass
from dialect_passes._rewriting.pattern import Pattern, Remark
from pipeline_ir.opaque import is_opaque

Picks = Callable[[ir.Operation], bool]


def lower_opaque_ops(module: ir.Module, passes: Sequence[Pass], picks: Picks = is_opaque) -> list[Remark]:
    """Applies the passes' patterns to the ops that `picks` accepts, and to no others."""

    def match(pattern: Pattern[Any], op: ir.Operation) -> Any:
        return pattern.match(op) if picks(op) else None

    rules = [
        (pass_.name, replace(pattern, match=partial(match, pattern)))
        for pass_ in passes
        for pattern in pass_.patterns
    ]
    return apply_rules(module.operation, rules) if rules else []
