"""Reduces an exported program to the ops that the lowering knows."""

from collections.abc import Callable
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed as pt2e
import torchao  # noqa: F401  Registers its ops.
from torch._decomp import decomposition_table
from torch._inductor.decomposition import decompositions as inductor_table
from torch.export import ExportedProgram
from torch_mlir import ir
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from pipeline._frontends.pytorch.aten_gaps import Table, gap_table
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.graph_edits import edit_graph
from pipeline_errors import CompileError

aten, decomposed, ao = torch.ops.aten, torch.ops.quantized_decomposed, torch.ops.torchao
Parameters = tuple[torch.Tensor, torch.Tensor]


def decompose(program: ExportedProgram) -> ExportedProgram:
    """A new, functional program."""
    with reported_as(CompileError, "PyTorch cannot decompose the program"):
        program = program.run_decompositions(_table())
    edit_graph(program.graph)
    return program


def _table() -> Table:
    # torchao registers the Python bodies of its ops with Inductor.
    table = {op: body for op, body in inductor_table.items() if op.namespace == "torchao"}
    table |= {op: body for op, body in decomposition_table.items() if _is_unknown_to_torch_mlir(op)}
    table |= get_decomposition_table() | gap_table()
    # Layer norm may be kept, and select_scatter would become a select over the whole tensor.
    del table[aten.native_layer_norm.default], table[aten.select_scatter.default]
    asymmetric_tokens = pt2e._choose_qparams_per_token_asymmetric_impl
    return table | {
        ao.quantize_affine.default: _unless_in_f32(table[ao.quantize_affine.default]),
        ao.dequantize_affine.default: _unless_in_f32(table[ao.dequantize_affine.default]),
        decomposed.choose_qparams.tensor: _choose_affine,
        decomposed.choose_qparams_symmetric.tensor: _choose_symmetric,
        decomposed.choose_qparams_per_token.default: pt2e.choose_qparams_per_token,
        decomposed.choose_qparams_per_token_asymmetric.default: asymmetric_tokens,
        decomposed.quantize_per_token.default: pt2e.quantize_per_token,
        decomposed.quantize_per_channel_group.default: _quantize_groups,
    }


def _is_unknown_to_torch_mlir(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten" or op._schema.is_mutable:
        return False
    if torch.Tag.core in op.tags or torch.Tag.nondeterministic_seeded in op.tags or not op._schema.returns:
        return False
    return not ir.Context.current.is_registered_operation(f"torch.{op}".removesuffix(".default"))


def _unless_in_f32(body: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    """Leaves an affine cast whole, to become a quant op, unless torchao would round it in another type."""

    def decomposition(
        x: torch.Tensor, block: list[int], scale: torch.Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        return NotImplemented if scale.dtype == torch.float32 else body(x, block, scale, *args, **kwargs)

    return decomposition


def _choose_affine(x: torch.Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> Parameters:
    # PyTorch widens this scale to f64 and then uses it as an f32. No device needs that detour.
    least, most = x.amin().clamp(max=0).float(), x.amax().clamp(min=0).float()
    scale = ((most - least) / float(high - low)).clamp(min=eps)
    zero = (low - torch.round(least / scale)).clamp(low, high)
    return scale.reshape(1), zero.to(torch.int32).reshape(1)


def _choose_symmetric(x: torch.Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> Parameters:
    scale = (x.abs().amax().float() / ((high - low) / 2)).clamp(min=eps)
    return scale.reshape(1), torch.full([1], 128 if dtype == torch.uint8 else 0, dtype=torch.int32)


def _quantize_groups(
    x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor, low: int, high: int, dtype: torch.dtype, *_: int
) -> torch.Tensor:
    groups = x.reshape(scale.numel(), -1) * (1.0 / scale.reshape(-1, 1)) + zero.reshape(-1, 1)
    return groups.round().clamp(low, high).to(dtype).reshape(x.shape)
