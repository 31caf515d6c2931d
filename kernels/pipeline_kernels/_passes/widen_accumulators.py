"""A sum of f16 or bf16 numbers would otherwise be rounded at every step, which no framework does."""

from torch_mlir import ir

from pipeline_ir import accumulators
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.traversal import top_level_ops
from pipeline_ir.values import type_of
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.definition import entry_pass


@entry_pass(needs="Normal form", leaves="No float sum has an accumulator narrower than f32")
def widen_accumulators(entry: ir.Operation, options: KernelOptions) -> None:
    """Accumulate sums of narrow floats in f32, and round once at the end."""
    for op in top_level_ops(entry):
        if (
            op.name == "linalg.generic"
            and is_float(element := type_of(op.results[0]))
            and bit_width(element) < 32
        ):
            accumulators.widen_accumulators(op)
