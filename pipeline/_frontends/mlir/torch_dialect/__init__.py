"""The torch dialect as files hold it. Its ops get the lowerings that those of a PyTorch program get.

torch-mlir decomposes and lowers only the rest, and only for the types on which it has been shown right.
"""

from torch_mlir import ir

from pipeline._frontends.common.functions import remove_unused_ops
from pipeline._frontends.mlir.static_shapes import has_dynamic_shapes, refine_shapes
from pipeline._frontends.mlir.torch_dialect.checked import refuse_changes_in_place, refuse_unchecked_ops
from pipeline._frontends.mlir.torch_dialect.control_flow import convert_to_scf
from pipeline._frontends.mlir.torch_dialect.numbers import check_numbers, lower_truth_tests
from pipeline._frontends.mlir.torch_dialect.ops import hide_measuring_ops, lower_aten_ops
from pipeline._frontends.mlir.torch_dialect.passes import decompose, torch_to_linalg
from pipeline._frontends.mlir.torch_dialect.quantized_tensors import lower_quantized_tensors
from pipeline._frontends.mlir.torch_dialect.shifts import split_shifts
from pipeline._frontends.mlir.torch_dialect.widening import compute_halves_in_f32


def lower_torch_dialect(module: ir.Module, *, stays_dynamic: bool) -> None:
    """Unless the module stays dynamic, an op with `?` may become a deferred one, for `pad_to_ranges`."""
    convert_to_scf(module)
    lower_truth_tests(module)
    refuse_changes_in_place(module)
    split_shifts(module)
    hide_measuring_ops(module)
    refine_shapes(module, in_torch=True)
    lower_quantized_tensors(module)
    remove_unused_ops(module)
    refuse_unchecked_ops(module, stays_dynamic=stays_dynamic)
    check_numbers(module)
    compute_halves_in_f32(module)
    lower_aten_ops(module, stays_dynamic=stays_dynamic)
    was_static = not has_dynamic_shapes(module)
    if decompose(module):
        if was_static:
            refine_shapes(module, in_torch=True)
        lower_aten_ops(module, stays_dynamic=stays_dynamic)
    torch_to_linalg(module)
