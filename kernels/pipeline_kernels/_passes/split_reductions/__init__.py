"""Splits a long sum into parts, where its result is too small to fill the device.

The parts become one more parallel loop, and a second op combines them. Their order is part of the IR, so
every run gives the same bits.
"""

from torch_mlir import ir

from pipeline_ir.remembering import unchanging
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.attention import outside_attention
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.split_reductions.contractions import split_contractions
from pipeline_kernels._passes.split_reductions.rows import split_rows


@entry_pass(
    needs="Contractions, and constants folded",
    leaves="A long reduction with few results is two ops; a chain of short ones is one",
    is_optional=True,
)
def split_reductions(entry: ir.Operation, options: KernelOptions) -> None:
    """Split long reductions and contractions whose results are too few to fill the device."""
    with unchanging():
        ops = outside_attention(entry)
    split_rows(ops, options.target)
    split_contractions(ops, options.target)
    erase_dead_ops(entry)
