"""Both dialects stretch a `?` that turns out to be 1. Linalg cannot, so here it has to be its full size."""

from torch_mlir import ir

from pipeline_ir.dynamic import DynamicSize, Extent
from pipeline_ir.predicates import compare


def assert_full_size(size: Extent, full: Extent) -> None:
    if size != full:
        is_full = compare("eq", DynamicSize.of(size).build(), DynamicSize.of(full).build())
        message = {"msg": ir.StringAttr.get("a dynamic dimension does not broadcast")}
        ir.Operation.create("cf.assert", [], [is_full], message)
