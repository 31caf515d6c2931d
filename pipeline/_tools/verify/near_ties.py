"""How far a model moves when only its near-ties round the other way.

Two correct evaluations differ in the last bits of a sum, so a value near a tie can get either code. A deep
model amplifies that, by an amount that only running it can tell.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from torch_mlir import ir

from dialect_passes import lower_quant
from pipeline._reference import Jit, Reference
from pipeline._tools.verify.bounds import ROUNDINGS, Bounds, Difference, compare, differences
from pipeline._tools.verify.findings import Finding
from pipeline_errors import InputError
from pipeline_ir.build import apply, scalar
from pipeline_ir.dtypes import Array
from pipeline_ir.editing import before, clone_module
from pipeline_ir.traversal import nested_ops

# By precision, a sum x may be off by `_SUM_ERRORS * (|x| + _LARGE_CODE)`, in units of one code.
_SUM_ERRORS, _LARGE_CODE = {"f32": 1e-6, "f16": 5e-4, "int8": 5e-4}, 100
# The drift is chaotic, and two runs only sample it.
_MARGIN = 2
_MOST_TRUSTED_DRIFT = 0.2

_Evaluate = Callable[[Reference], Sequence[Array]]


class NearTies:
    def __init__(self, module: ir.Module, jit: Jit, precision: str) -> None:
        self._module, self._jit = clone_module(module), jit
        self._shift = _SUM_ERRORS[precision]

    def judged(
        self, finding: Finding, results: Sequence[Array], expected: Sequence[Array], evaluate: _Evaluate
    ) -> Finding:
        """Compares within the finding's bounds, or else the drift. `evaluate` recomputes `expected`."""
        finding = replace(finding, difference=compare(results, expected, finding.bounds))
        if finding.passed or not finding.bounds.has_ties:
            return finding
        bounds = self._widened(finding.bounds, expected, evaluate)
        finding = replace(finding, difference=compare(results, expected, bounds), bounds=bounds)
        if finding.passed and finding.difference.relative_error > _MOST_TRUSTED_DRIFT:
            finding = replace(finding, doubt="near-ties move the model so far that they could hide a fault")
        return replace(finding, near_ties="the reference's own move it as far" if finding.passed else "")

    def _widened(self, bounds: Bounds, expected: Sequence[Array], evaluate: _Evaluate) -> Bounds:
        """Bounds that cover the model's results when all of its near-ties round up, or all down."""
        drifts: list[Difference] = []
        for reference in self._references:
            with suppress(InputError):
                drifts += (
                    drift
                    for drift in differences(evaluate(reference), expected, bounds)
                    if drift.largest < math.inf
                )
        relative = max([bounds.relative, *(_MARGIN * drift.relative_error for drift in drifts)])
        of_codes = [int(drift.largest) for drift in drifts if "int" in expected[drift.result].dtype.name]
        return replace(bounds, relative=relative, codes=bounds.codes and max([bounds.codes, *of_codes]))

    @cached_property
    def _references(self) -> list[Reference]:
        return [Reference(_shifted(self._module, shift), self._jit) for shift in (self._shift, -self._shift)]


def _shifted(module: ir.Module, shift: float) -> ir.Module:
    with module.context, ir.Location.unknown():
        lower_quant(module := clone_module(module))
        for op in nested_ops(module.operation):
            if op.name in ROUNDINGS and isinstance((x := op.operands[0]).type, ir.FloatType):
                with before(op):
                    size = apply("arith.addf", apply("math.absf", x), scalar(_LARGE_CODE, x.type))
                    op.operands[0] = apply("arith.addf", x, apply("arith.mulf", size, scalar(shift, x.type)))
    return module
