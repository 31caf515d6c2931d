"""Reduces an exported program to the ops that the lowering knows."""

from collections.abc import Callable
from functools import cache
from operator import methodcaller
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed as pt2e
import torchao  # noqa: F401  Registers its ops.
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._export import config as export_config
from torch._export.utils import _is_cia_op
from torch._inductor.decomposition import decompositions as inductor_table
from torch.export import ExportedProgram
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from pipeline._frontends.aten import LOWERINGS, UNGATED, random
from pipeline._frontends.pytorch.decompose import (
    attention,
    checks,
    fake_quantization,
    gaps,
    indexing,
    linear_algebra,
    primitives,
    resizes,
    statistics,
)
from pipeline._frontends.pytorch.decompose.repeats import decompose_repeats
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.graph_edits import edit_graph
from pipeline._frontends.pytorch.guards import Guards
from pipeline._frontends.pytorch.keep import tagging_kept_ops, without_plugins_ops
from pipeline._frontends.pytorch.nodes import Decompositions, value_of
from pipeline._frontends.pytorch.opaque_nodes import ops_with_unknown_parts, refuse_ops_for_effects
from pipeline._frontends.pytorch.regions import markers_of
from pipeline._frontends.pytorch.unbacked import checking_locally, rebinding_formulas, without_shortcuts
from pipeline_errors import CompileError

decomposed, ao = torch.ops.quantized_decomposed, torch.ops.torchao
Parameters = tuple[torch.Tensor, torch.Tensor]
_OURS = (
    attention,
    checks,
    fake_quantization,
    gaps,
    indexing,
    linear_algebra,
    primitives,
    resizes,
    statistics,
)
_WITH_SCALE_TENSORS = (
    "quantize_per_channel",
    "dequantize_per_channel",
    "dequantize_per_channel_group",
    "dequantize_per_token",
)


def decompose(program: ExportedProgram, guards: Guards) -> ExportedProgram:
    """A new, functional program."""
    fake_quantization.check_observers_are_frozen(program)
    refuse_ops_for_effects(program)
    with (
        reported_as(CompileError, "PyTorch cannot decompose the program"),
        guards.watching(),
        rebinding_formulas(),
        without_shortcuts(lambda: False),
        tagging_kept_ops(program),
        # The first version gives a custom op its operands, and not the tensors that those are views of.
        export_config.patch(enable_auto_functionalized_v2_for_export=False),
    ):
        table = guards.decompositions(without_plugins_ops(decompositions()))
        reduced = _traced(program, table)
        if wholes := ops_with_unknown_parts(reduced.graph):
            reduced = _traced(program, {op: body for op, body in table.items() if str(op) not in wholes})
        edit_graph(reduced.graph)
        guards.record(reduced)
    return reduced


def _traced(program: ExportedProgram, table: Decompositions) -> ExportedProgram:
    trace = methodcaller("run_decompositions", table)
    if markers := markers_of(program.graph):
        with checking_locally(value_of(markers[0]).fake_mode.shape_env):
            return trace(program)
    return decompose_repeats(program, trace) or trace(program)


@cache
def decompositions() -> Decompositions:
    """PyTorch's own for every op that has no lowering, and ours where it has none or theirs do not serve."""
    # torchao registers the Python bodies of its ops with Inductor.
    table = {op: body for op, body in inductor_table.items() if op.namespace == "torchao"}
    table |= {op: body for op, body in decomposition_table.items() if _is_plain_function(op)}
    table |= core_aten_decompositions().materialize() | get_decomposition_table()
    table = {op: body for op, body in table.items() if not _has_lowering(op)}
    for ours in _OURS:
        table |= ours.DECOMPOSITIONS
    asymmetric_tokens = pt2e._choose_qparams_per_token_asymmetric_impl
    return table | {
        ao.quantize_affine.default: _unless_in_f32(table[ao.quantize_affine.default]),
        ao.dequantize_affine.default: _unless_in_f32(table[ao.dequantize_affine.default]),
        **{
            getattr(decomposed, name).default: _if_in_half(getattr(pt2e, name))
            for name in _WITH_SCALE_TENSORS
        },
        decomposed.choose_qparams.tensor: _choose_affine,
        decomposed.choose_qparams_symmetric.tensor: _choose_symmetric,
        decomposed.choose_qparams_per_token.default: pt2e.choose_qparams_per_token,
        decomposed.choose_qparams_per_token_asymmetric.default: asymmetric_tokens,
        decomposed.quantize_per_token.default: pt2e.quantize_per_token,
        decomposed.quantize_per_channel_group.default: _quantize_groups,
    }


def _is_plain_function(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten" or op._schema.is_mutable:
        return False
    return torch.Tag.nondeterministic_seeded not in op.tags and bool(op._schema.returns)


def _has_lowering(op: Any) -> bool:
    name = str(op.overloadpacket).removeprefix("aten.")
    return name in LOWERINGS and (name in random.LOWERINGS or name not in UNGATED) and not _is_cia_op(op)


def _if_in_half(body: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    """With 16-bit scales, PyTorch rounds each step of a cast to their type."""

    def decomposition(x: torch.Tensor, scale: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return body(x, scale, *args, **kwargs) if scale.dtype.itemsize == 2 else NotImplemented

    return decomposition


def _unless_in_f32(body: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    """Leaves an affine cast whole, to become a quant op, unless torchao would round it in another type."""

    def decomposition(
        x: torch.Tensor, block: list[int], scale: torch.Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        return NotImplemented if scale.dtype == torch.float32 else body(x, block, scale, *args, **kwargs)

    return decomposition


def _choose_affine(x: torch.Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> Parameters:
    least, most = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = ((most - least) / float(high - low)).float().clamp(min=eps)
    zero = (low - torch.round(least / scale)).clamp(low, high)
    return scale.reshape(1).double(), zero.to(torch.int32).reshape(1).long()


def _choose_symmetric(x: torch.Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> Parameters:
    scale = (x.abs().amax() / ((high - low) / 2)).float().clamp(min=eps)
    zero = torch.full([1], 128 if dtype == torch.uint8 else 0, dtype=torch.int32)
    return scale.reshape(1).double(), zero.long()


def _quantize_groups(
    x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor, low: int, high: int, dtype: torch.dtype, *_: int
) -> torch.Tensor:
    groups = x.reshape(scale.numel(), -1) * (1.0 / scale.reshape(-1, 1)) + zero.reshape(-1, 1)
    return groups.round().clamp(low, high).to(dtype).reshape(x.shape)
