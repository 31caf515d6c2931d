"""Reduces an exported program to the ops that the lowering knows."""

from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

aten, quantized_decomposed, torchao = torch.ops.aten, torch.ops.quantized_decomposed, torch.ops.torchao
Table = dict[Any, Callable[..., Any]]


def decompose(program: ExportedProgram) -> ExportedProgram:
    """A new, functional program."""
    return program.run_decompositions(_table())


def _table() -> Table:
    from torch._inductor.decomposition import decompositions as python_bodies

    table = {op: body for op, body in get_decomposition_table().items() if op.namespace != "torchao"}
    table |= {op: body for op, body in python_bodies.items() if op.namespace == "torchao"}
    for whole in (torchao.quantize_affine, torchao.dequantize_affine, aten.native_layer_norm):
        del table[whole.default]
    return table | {quantized_decomposed.choose_qparams.tensor: _choose_qparams}


def _choose_qparams(
    x: torch.Tensor, low: int, high: int, eps: float, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    least, most = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = ((most - least) / float(high - low)).clamp(min=eps)
    return scale.reshape(1), (low - torch.round(least / scale)).clamp(low, high).to(torch.int32).reshape(1)
