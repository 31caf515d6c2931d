"""Gives every matmul and convolution one form, with its weights packed and its scales outside the sum."""

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import AFTER, KEPT
from pipeline_ir.editing import replacing
from pipeline_ir.locations import describe_location
from pipeline_ir.progress import counted
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import top_level_ops
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.constants import constant_derived
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.form_contractions.dequantized import pad_codes
from pipeline_kernels._passes.form_contractions.products import Product
from pipeline_kernels._passes.form_contractions.rewrite import as_contraction


@entry_pass(
    needs="Normal form, with weights not yet folded",
    leaves="Each matmul and convolution is a five-loop generic whose role is `contraction`",
)
def form_contractions(entry: ir.Operation, options: KernelOptions) -> None:
    """Rewrite each sum of products as a contraction on packed weights, in integers where it can be."""
    with unchanging():
        pad_codes(entry)
        constants = constant_derived(entry)
        for op in counted(top_level_ops(entry)):
            if Contraction.of(op):
                raise CompileError(
                    f"{describe_location(op.location)}: this IR has been through the back end, but "
                    f"its module has no {AFTER.name} to say how far"
                )
            if product := Product.match(op, constants):
                with replacing(op) as substitute:
                    substitute(result := as_contraction(product, options))
                    if group := KEPT.get(op):
                        _keep_from_contraction(result, group)
        erase_dead_ops(entry)


def _keep_from_contraction(result: ir.Value, group: str) -> None:
    """A kept product gets a contraction's kernel too. That and its epilogue take its place in the group."""
    op = result.owner.operation
    if op.name == "linalg.generic":
        KEPT.set(op, group)
    if not Contraction.of(op):
        _keep_from_contraction(op.operands[0], group)
