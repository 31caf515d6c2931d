"""TOSA, StableHLO and PyTorch broadcast a `?` that turns out to be 1. Linalg cannot, so that is an error."""

from torch_mlir import ir

from pipeline_ir.predicates import compare
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import build_size


def assert_full_size(size: Dim, full: Dim) -> None:
    if size != full:
        is_full = compare("eq", build_size(size), build_size(full))
        message = {"msg": ir.StringAttr.get("a dynamic dimension does not broadcast")}
        ir.Operation.create("cf.assert", [], [is_full], message)
