"""The kernels of one dispatch. Where its rows have a range, calls with few of them may get their own."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import sizes
from pipeline_ir.build import attributes_of
from pipeline_ir.ranges import symbols_in
from pipeline_ir.sizes import Dim, parse_size, size_text
from pipeline_kernels._analysis.records import CONFIG, LAUNCH, WORK, set_text, text, to_attribute

# On a dispatch function: the variants but for the last, which is in the function's own attributes.
_SMALLER = "pipeline.variants"
# The number of rows, by which a call picks one, and the most that a variant takes.
_ROWS, _LIMIT = "pipeline.rows", "pipeline.row_limit"


@dataclass(frozen=True)
class Variant:
    config: ir.Attribute
    work: ir.Attribute
    # It takes the calls with up to so many rows that the one before does not. With 0, all of those.
    row_limit: int = 0
    launch: ir.Attribute | None = None


def variants_of(function: ir.Operation) -> list[Variant]:
    def read(attributes: Mapping[str, ir.Attribute]) -> Variant:
        limit = attributes[_LIMIT].value if _LIMIT in attributes else 0
        return Variant(attributes[CONFIG], attributes[WORK], limit, attributes.get(LAUNCH))

    own = attributes_of(function)
    return [*(read({x.name: x.attr for x in each}) for each in own.get(_SMALLER, ())), read(own)]


def set_variants(function: ir.Operation, variants: Sequence[Variant]) -> None:
    def fields(variant: Variant) -> dict[str, ir.Attribute]:
        limit = to_attribute(variant.row_limit) if variant.row_limit else None
        every = {CONFIG: variant.config, WORK: variant.work, LAUNCH: variant.launch, _LIMIT: limit}
        return {name: each for name, each in every.items() if each is not None}

    *smaller, last = map(fields, variants)
    if smaller:
        last[_SMALLER] = ir.ArrayAttr.get([ir.DictAttr.get(each) for each in smaller])
    for name in (each for each in (_SMALLER, _LIMIT, LAUNCH) if each in function.attributes):
        del function.attributes[name]
    for name, attribute in last.items():
        function.attributes[name] = attribute


def set_rows(function: ir.Operation, rows: Dim) -> None:
    set_text(function, _ROWS, size_text(rows))


def turns_of(function: ir.Operation) -> list[Dim]:
    """For each variant, a size that is 1 in the calls that take it, and 0 in the others."""
    limits = [each.row_limit for each in variants_of(function)[:-1]]
    rows = parse_size(text(function, _ROWS), symbols_in(function)) if limits else 0
    fits = [0, *(sizes.minimum(sizes.maximum(limit + 1 - rows, 0), 1) for limit in limits), 1]
    return [own - earlier for earlier, own in itertools.pairwise(fits)]
