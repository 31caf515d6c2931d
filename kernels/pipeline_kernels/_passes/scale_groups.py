"""`sum(x * (level * scale + offset))` over a group is `sum(x * level) * scale + sum(x) * offset`.

With few rows, that is cheaper than decoding each weight.
"""

from torch_mlir import ir

from pipeline_ir.editing import replacing
from pipeline_ir.remembering import unchanging
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.attention import outside_attention
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.common.factored_weights import FactoredWeights, in_groups


@entry_pass(
    needs="Contractions",
    leaves="Such a contraction takes its weights' scales and offsets as operands",
    is_optional=True,
)
def scale_groups(entry: ir.Operation, options: KernelOptions) -> None:
    """In a linear of few rows, apply a group's scale and offset to its sum, and not to each weight."""
    if not options.target.vector_rows:
        return
    with unchanging():
        for contraction in filter(None, map(Contraction.of, outside_attention(entry))):
            is_thin = contraction.sizes.rows <= options.target.vector_rows
            weights = FactoredWeights.of(contraction) if is_thin else None
            if weights and weights.varies_along_k and not weights.may_cancel:
                with replacing(contraction.op) as replace:
                    right, factors = weights.operands(
                        weights.run, in_bytes=False, lifted=options.target.unpacking == "bytes"
                    )
                    left = in_groups(contraction.left, weights.run)
                    replace(Contraction.create(left, right, factors, halves=contraction.halves).result)
        erase_dead_ops(entry)
