"""IR from other Python bindings of MLIR, such as IREE's or JAX's. Those hold their own copy of MLIR."""

import io
from typing import Any

from torch_mlir import ir

from pipeline_errors import ModelError, UsageError
from pipeline_ir.context import describe_error


def is_mlir(source: object) -> bool:
    """Whether it is a module or an op of any bindings."""
    return hasattr(getattr(source, "operation", None), "write_bytecode")


def own_operation(target: Any) -> ir.Operation:
    """The op that a pass is to change in place, which takes our own bindings."""
    if isinstance(target, ir.Module | ir.Operation | ir.OpView):
        return target.operation
    if not is_mlir(target):
        raise UsageError(f"a pass takes an MLIR module or op, not a {type(target).__name__}")
    raise UsageError(
        f"this IR belongs to other bindings of MLIR ({type(target).__module__}), so it cannot be changed in "
        "place. Read it with torch_mlir's ir.Module.parse(module.operation.get_asm(), ir.Context()), "
        'run the passes on that, and read the result back the same way. pipeline.lower(module, "optimized") '
        "takes it as it is"
    )


def read_foreign(source: Any) -> ir.Module:
    """A copy in the current context. Text is the fallback, since bytecode may be of a newer version."""
    stream = io.BytesIO()
    source.operation.write_bytecode(stream)
    try:
        return ir.Module.parse(stream.getvalue())
    except ir.MLIRError:
        pass
    try:
        return ir.Module.parse(source.operation.get_asm(enable_debug_info=True, print_generic_op_form=True))
    except ir.MLIRError as error:
        raise ModelError(
            f"cannot read this module of {type(source).__module__}: {describe_error(error)}\n"
            "Lower it to upstream's dialects with its own tools first"
        ) from None
