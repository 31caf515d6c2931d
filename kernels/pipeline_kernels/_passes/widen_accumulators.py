"""A sum of f16 or bf16 numbers would otherwise be rounded at every step, which no framework does."""

from torch_mlir import ir

from pipeline_ir import accumulators
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.definition import entry_pass


@entry_pass(needs="Normal form", leaves="No float sum has an accumulator narrower than f32")
def widen_accumulators(entry: ir.Operation, options: KernelOptions) -> None:
    """Accumulate sums of narrow floats in f32, and round once at the end."""
    accumulators.widen_accumulators(entry)
