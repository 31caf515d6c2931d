"""An opaque op's `?`, as its kernel says that they follow from the shapes of its operands."""

from collections.abc import Iterable, Sequence

import numpy as np
from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.custom_kernel import Kernel, Kernels, OpaqueOp
from pipeline_ir.editing import retype
from pipeline_ir.locations import describe_location
from pipeline_ir.values import is_static, is_tensor


def size_results(ops: Iterable[ir.Operation], kernels: Kernels) -> bool:
    """Says whether any op has gained sizes. Its readers keep the old types, through casts."""
    is_changed = False
    for op in ops:
        is_ready = all(map(is_static, op.operands)) and all(map(is_tensor, op.results))
        if is_ready and not all(map(is_static, op.results)) and (kernel := kernels.get(op.name)):
            for result, shape in zip(op.results, _shapes(kernel, op), strict=True):
                sized = ir.RankedTensorType.get(shape, result.type.element_type, loc=op.location)
                retype(result, sized, lambda value, old: build.create("tensor.cast", old, [value]))
            is_changed = True
    return is_changed


def _shapes(kernel: Kernel, op: ir.Operation) -> list[list[int]]:
    view = OpaqueOp.of(op)
    try:
        if kernel.shapes is None:
            raise CompileError("a result has a `?`, so the kernel needs `shapes`")
        shapes, declared = kernel.ask("shapes", view), [result.shape for result in view.results]
        if not _is_list(shapes, len(declared)) or not all(map(_fits, shapes, declared)):
            raise CompileError(f"`shapes` gives {shapes!r}, and the results have the shapes {declared}")
    except CompileError as error:
        raise CompileError(f"{describe_location(op.location)}: the kernel for {op.name}: {error}") from None
    return [list(map(int, shape)) for shape in shapes]


def _is_list(value: object, length: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == length


def _fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    return _is_list(shape, len(declared)) and all(
        isinstance(size, int | np.integer) and size >= 0 and known in (-1, size)
        for size, known in zip(shape, declared, strict=True)
    )
