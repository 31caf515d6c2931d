"""Constant folding that never unpacks a weight, and never writes a broadcast out."""

import numpy as np
from torch_mlir import ir

from dialect_passes._ir import build
from dialect_passes._ir.constants import make_constant
from dialect_passes._ir.dtypes import Array, bit_width, dtype_of, is_float
from dialect_passes._ir.traversal import is_used, producer
from pipeline_kernels._analysis.ops import (
    VIEWS,
    Generic,
    is_tensor,
    read_values,
    shape_of,
    size_of,
    top_level_ops,
    type_of,
)
from pipeline_kernels._analysis.records import ROLE
from pipeline_kernels._dispatch import interpreter
from pipeline_kernels._dispatch.editing import erase_dead_ops
from pipeline_kernels._dispatch.interpreter import NotConstantError, compact

# A result may be this much larger than what it is computed from. Tables of positions and masks fit.
_SMALL_BYTES = 1 << 20


class Constants:
    """Computes values on demand.

    Unless `may_expand`, those that are better left to the device stay unknown.
    """

    def __init__(self, *, may_expand: bool) -> None:
        self._may_expand = may_expand
        self._known: dict[ir.Value, Array] = {}
        self._visited: set[ir.Value] = set()

    def get(self, value: ir.Value) -> Array | None:
        pending = [value]
        while pending:
            op = producer(pending[-1])
            if op is None or pending[-1] in self._visited:
                pending.pop()
                continue
            reads = read_values(op)
            waiting = [each for each in reads if each not in self._visited and producer(each)]
            pending += waiting
            if not waiting:
                self._visited.update(op.results)
                self._known.update(zip(op.results, self._evaluate(op, reads), strict=False))
        return self._known.get(value)

    def _evaluate(self, op: ir.Operation, reads: list[ir.Value]) -> list[Array]:
        if len(op.results) and not any(map(size_of, op.results)):
            return [np.empty(shape_of(each), dtype_of(type_of(each))) for each in op.results]
        if any(value not in self._known for value in reads) or (
            ROLE in op.attributes and not self._may_expand
        ):
            return []
        sizes = {value: compact(self._known[value]).nbytes for value in reads}
        limit = float("inf") if self._may_expand else _size_limit(op, sizes)
        generic = Generic.of(op)
        is_view = op.name in (*VIEWS, "arith.constant", "tensor.empty") or (generic and not generic.body_ops)
        if not is_view and sum(size_of(x) * dtype_of(type_of(x)).itemsize for x in op.results) > limit:
            return []
        try:
            results = interpreter.run(op, self._known)
        except NotConstantError:
            return []
        return results if not reads or sum(compact(each).nbytes for each in results) <= limit else []


def _size_limit(op: ir.Operation, sizes: dict[ir.Value, int]) -> int:
    widest = max((bit_width(type_of(each)) for each in op.results), default=0)
    codes = [
        size for value, size in sizes.items() if size > 2 and 1 < bit_width(type_of(value)) < min(widest, 32)
    ]
    return max(codes) if codes else max(sum(sizes.values()), _SMALL_BYTES)


def constant_derived(function: ir.Operation) -> set[ir.Value]:
    """The values that depend on no argument, whether or not they fold."""
    derived: set[ir.Value] = set()
    for op in top_level_ops(function):
        if derived.issuperset(read_values(op)):
            derived.update(op.results)
    return derived


def fold_constants(function: ir.Operation) -> None:
    constants, ops = Constants(may_expand=False), top_level_ops(function)
    folded = [(op, [constants.get(result) for result in op.results]) for op in ops]
    for op, arrays in reversed(folded):
        if op.name in ("arith.constant", "tensor.empty") or any(array is None for array in arrays):
            continue
        with ir.InsertionPoint(op), op.location:
            for result, array in zip(op.results, arrays, strict=True):
                if is_used(result) and array is not None:
                    result.replace_all_uses_with(_build(array, result))
        op.erase()
    erase_dead_ops(function)


def _build(array: Array, like: ir.Value) -> ir.Value:
    element, small = type_of(like), compact(array)
    if not is_tensor(like):
        return build.scalar(float(array) if is_float(element) else int(array), element)
    if element == "index":
        return build.elementwise([make_constant(array)], element, lambda x: build.convert(x, element))
    if small.size <= 1 or small.shape == array.shape:
        return make_constant(np.broadcast_to(small, array.shape) if array.size else array)
    kept = [axis for axis, size in enumerate(small.shape) if size > 1]
    output = build.empty(array.shape, element)
    return build.generic(
        [make_constant(small.squeeze())], [output], [kept, range(array.ndim)], lambda x, _: x
    )[0]
