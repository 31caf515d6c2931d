"""Constant folding that never unpacks a weight, and never writes a broadcast out."""

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import ROLE
from pipeline_ir.constants import make_constant
from pipeline_ir.control import graphs
from pipeline_ir.dtypes import Array, is_float
from pipeline_ir.evaluator import Evaluator, without_broadcast
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import is_used, top_level_ops
from pipeline_ir.values import is_tensor, size_of, type_of
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.constants import SMALL_BYTES, Constants, constant_derived
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops, generalize, share_equal_ops


@module_pass(
    needs="Contractions formed, so that weights are packed",
    leaves="Normal form. What depends on no argument is a constant, or decodes one",
)
def fold_constants(module: ir.Module, options: KernelOptions) -> None:
    """Compute constants with numpy, unless that would unpack a weight or write out a broadcast."""
    generalize(module)
    for entry in graphs(module):
        _fold(entry)
    share_equal_ops(module)


def _fold(function: ir.Operation) -> None:
    with unchanging():
        folded = _evaluate(function)
    for op, arrays in reversed(folded):
        if op.name in ("arith.constant", "tensor.empty") or any(array is None for array in arrays):
            continue
        with ir.InsertionPoint(op), op.location:
            for result, array in zip(op.results, arrays, strict=True):
                if is_used(result) and array is not None:
                    result.replace_all_uses_with(_build(array, result))
        op.erase()
    erase_dead_ops(function)


def _evaluate(function: ir.Operation) -> list[tuple[ir.Operation, list[Array | None]]]:
    constants, derived, folded = Constants(), constant_derived(function), []
    for op in top_level_ops(function):
        results = list(op.results)
        if results and results[0] in derived and _is_summary(op) and constants.get(results[0]) is None:
            # Codes are widened on the way to their sums, and only the sums are kept.
            wide = Evaluator(constants.known)
            constants.known |= {x: array for x in results if (array := wide.get(x)) is not None}
        if results and all(result in derived or not size_of(result) for result in results):
            folded.append((op, [constants.get(result) for result in results]))
    return folded


def _is_summary(op: ir.Operation) -> bool:
    generic = Generic.of(op)
    if generic is None or ROLE.is_on(op) or generic.first_output != 1:
        return False
    return generic.reduced_size > 1 and 4 * size_of(op.results[0]) <= SMALL_BYTES


def _build(array: Array, like: ir.Value) -> ir.Value:
    element, small = type_of(like), without_broadcast(array)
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
