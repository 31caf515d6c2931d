"""Which kernel a dispatch gets if it has no linear, no attention and no reduction."""

from __future__ import annotations

from torch_mlir import ir

from pipeline_ir.traversal import nested_ops, returned_values, top_level_ops
from pipeline_ir.values import size_of
from pipeline_kernels._analysis.bindings import updated_arguments
from pipeline_kernels._analysis.ops import computes_doubles, reduction_of, written_value
from pipeline_kernels._kernels.choice import Choice
from pipeline_kernels._kernels.elementwise.general import GeneralConfig
from pipeline_kernels._kernels.elementwise.update import UpdateConfig
from pipeline_kernels._targets import Target

FAMILIES = (GeneralConfig, UpdateConfig)


def choose_elementwise(dispatch: ir.Operation, target: Target) -> Choice:
    if updated_arguments(dispatch):
        written = max(size_of(written_value(result)) for result in returned_values(dispatch))
        return Choice("scatter", UpdateConfig(width=_width(written, target), workgroup=target.workgroup))
    is_gather = any(op.name == "tensor.extract" and op.parent != dispatch for op in nested_ops(dispatch))
    return Choice("gather" if is_gather else "elementwise", general_config(dispatch, target))


def general_config(dispatch: ir.Operation, target: Target) -> GeneralConfig:
    """Where one element takes much code, an invocation computes only one."""
    is_long = any(map(reduction_of, top_level_ops(dispatch))) or computes_doubles(dispatch)
    width = 1 if is_long else _width(max(map(size_of, returned_values(dispatch))), target)
    return GeneralConfig(width=width, workgroup=target.workgroup)


def _width(elements: int, target: Target) -> int:
    """Four elements to an invocation, if that still fills the device."""
    return 4 if elements >= 4 * target.parallelism else 1
