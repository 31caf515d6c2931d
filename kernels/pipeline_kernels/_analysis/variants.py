"""The kernels of one dispatch. Where its rows have a range, calls with few of them may get their own."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import sizes
from pipeline_ir.attributes import CONFIG, PROBLEM, ROW_LIMITS, ROWS, SHADER
from pipeline_ir.attributes.records import Configuration
from pipeline_ir.ranges import symbols_in
from pipeline_ir.sizes import Dim


@dataclass(frozen=True)
class Variant:
    configuration: Configuration
    # Its key in a tuning file. It is empty where there is nothing to tune.
    problem: str = ""
    # It takes the calls of up to this many rows that no variant before it takes. 0 is no limit.
    row_limit: int = 0
    # The name of its `spirv.module`, once there is one.
    shader: str = ""


def variants_of(dispatch: ir.Operation) -> list[Variant]:
    configurations = CONFIG.of(dispatch)
    blanks = [""] * len(configurations)
    limits = [*(ROW_LIMITS.get(dispatch) or ()), 0]
    return list(
        map(Variant, configurations, PROBLEM.get(dispatch) or blanks, limits, SHADER.get(dispatch) or blanks)
    )


def set_variants(dispatch: ir.Operation, variants: Sequence[Variant]) -> None:
    for attribute in (PROBLEM, ROW_LIMITS, SHADER):
        attribute.remove(dispatch)
    CONFIG.set(dispatch, tuple(variant.configuration for variant in variants))
    if variants[0].problem:
        PROBLEM.set(dispatch, tuple(variant.problem for variant in variants))
    if variants[0].row_limit:
        ROW_LIMITS.set(dispatch, tuple(variant.row_limit for variant in variants if variant.row_limit))
    if variants[0].shader:
        SHADER.set(dispatch, tuple(variant.shader for variant in variants))


def rows_of(dispatch: ir.Operation) -> Dim:
    """The size by which a call picks among several variants."""
    return ROWS.of(dispatch, symbols_in(dispatch))


def selectors_of(dispatch: ir.Operation) -> list[Dim]:
    """For each variant, a size that is 1 in the calls that take it, and 0 in the others."""
    limits = [variant.row_limit for variant in variants_of(dispatch)[:-1]]
    rows = rows_of(dispatch) if limits else 0
    fits = [0, *(sizes.minimum(sizes.maximum(limit + 1 - rows, 0), 1) for limit in limits), 1]
    return [own - earlier for earlier, own in itertools.pairwise(fits)]
