"""TOSA, StableHLO and PyTorch broadcast a `?` that turns out to be 1. Linalg cannot, so that is an error."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline_errors import ModelError
from pipeline_ir.predicates import compare
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import build_size, sizes_of


def assert_full_size(size: Dim, full: Dim) -> None:
    if size != full:
        is_full = compare("eq", build_size(size), build_size(full))
        message = {"msg": ir.StringAttr.get("a dynamic dimension does not broadcast")}
        ir.Operation.create("cf.assert", [], [is_full], message)


def assert_equal_sizes(tensors: Sequence[ir.Value]) -> None:
    first: dict[int, Dim] = {}
    for tensor in tensors:
        for axis, size in enumerate(sizes_of(tensor), -tensor.type.rank):
            if size == 1:
                continue
            full = first.setdefault(axis, size)
            if isinstance(size, int) and isinstance(full, int) and size != full:
                raise ModelError(f"the sizes {full} and {size} do not broadcast")
            assert_full_size(size, full)
