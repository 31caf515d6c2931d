"""An opaque op, computed by the numpy function of its plugin's kernel."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch_mlir import ir

from pipeline._reference.arrays import ArrayType
from pipeline_errors import CompileError
from pipeline_ir.attributes import PADDED
from pipeline_ir.custom_kernel import Kernel, Kernels, OpaqueOp, TensorType
from pipeline_ir.dtypes import Array, is_float
from pipeline_ir.locations import describe_location, describe_problems
from pipeline_ir.opaque import opaque_ops, refuse_opaque_ops

_NO_REFERENCE = (
    "has no reference, so only a device can run it, and nothing can check it. Give it one in numpy"
)


def refuse_ops_without_reference(module: ir.Module, kernels: Kernels) -> None:
    found = [(op, None if PADDED.is_on(op) else kernels.get(op.name)) for op in opaque_ops(module.operation)]
    lacking = (op for op, kernel in found if kernel and not kernel.reference)
    problems = describe_problems((f"the kernel for {op.name} {_NO_REFERENCE}", op.location) for op in lacking)
    refuse_opaque_ops([op for op, kernel in found if not kernel], problems, kernels.names)


def custom_action(op: ir.Operation, kernel: Kernel) -> Callable[[Sequence[Array]], list[Array]]:
    types = [ArrayType.of(result.type) for result in op.results]
    return partial(_compute, kernel, OpaqueOp.of(op), types, describe_location(op.location))


def _compute(
    kernel: Kernel, op: OpaqueOp, types: Sequence[ArrayType], source: str, arrays: Sequence[Array]
) -> list[Array]:
    # Copies, since other ops read the same arrays.
    operands = [array.view(type_.dtype).copy() for array, type_ in zip(arrays, op.operands, strict=True)]
    try:
        returned = kernel.ask("reference", op, *operands)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(op.results):
            raise CompileError(
                f"its reference gives {len(results)} results, and the op has {len(op.results)}"
            )
        converted = list(map(_converted, results, op.results))
    except CompileError as error:
        raise CompileError(f"{source}: the kernel for {op.name}: {error}") from error.__cause__
    return [type_.accept(array) for type_, array in zip(types, converted, strict=True)]


def _converted(result: object, wanted: TensorType) -> Array:
    """Floats are rounded to the result's type. Integers must fit it."""
    if not isinstance(result, np.ndarray | np.generic) or result.shape != wanted.shape:
        given = (
            f"the shape {result.shape}" if isinstance(result, np.ndarray) else f"a {type(result).__name__}"
        )
        raise CompileError(f"its reference gives {given}, where the op has an array of {wanted.shape}")
    with np.errstate(all="ignore"):
        converted = np.array(result, order="C").astype(wanted.dtype)
    if not is_float(wanted.element) and (converted.astype(result.dtype) != result).any():
        raise CompileError(f"its reference gives numbers that the result's {wanted.dtype} cannot hold")
    return converted
