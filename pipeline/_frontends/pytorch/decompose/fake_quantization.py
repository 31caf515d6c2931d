"""The fake quantization that quantization-aware training leaves in a model."""

from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from pipeline._frontends.pytorch.decompose.checks import require
from pipeline._frontends.pytorch.locations import describe_node
from pipeline._frontends.pytorch.nodes import Decompositions, aten, inputs_of, op_name
from pipeline._frontends.pytorch.state import stored_tensors
from pipeline_errors import CompileError


def check_observers_are_frozen(program: ExportedProgram) -> None:
    """An observer that is still on would choose new scales at every call."""
    stored = stored_tensors(program)
    flags = {node: stored.get(spec.target) for node, spec in inputs_of(program).items()}
    for node in program.graph.nodes:
        if "fused_moving_avg_obs" not in op_name(node):
            continue
        flag = flags.get(node.args[1])
        if flag is None or flag.any() or any(op_name(user) != op_name(node) for user in node.args[1].users):
            hint = "Call model.apply(torch.ao.quantization.disable_observer) before the export"
            raise CompileError(f"{describe_node(node)} is not supported while its observer is on. {hint}")


def _fake_quantize(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> tuple[Tensor, Tensor]:
    """The values, and where they were in range."""
    codes = (x.float() * (1 / scale)).round() + zero
    inside = (codes >= low) & (codes <= high)
    return ((codes.fmax(codes.new_full([], low)).clamp(max=high) - zero) * scale).to(x.dtype), inside


def _per_tensor(x: Tensor, scale: float | Tensor, zero: int | Tensor, low: int, high: int) -> Tensor:
    if isinstance(scale, Tensor) and isinstance(zero, Tensor):
        return _fake_quantize(x, scale.float().reshape([]), zero.int().reshape([]), low, high)[0]
    return _fake_quantize(x, torch.full([], scale, dtype=torch.float32), zero, low, high)[0]


def _per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> Any:
    if zero.is_floating_point():
        return NotImplemented
    shape = [-1 if dim == axis % x.dim() else 1 for dim in range(x.dim())]
    return _fake_quantize(x, scale.float().reshape(shape), zero.reshape(shape), low, high)


def _if_enabled(x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, *rest: int) -> Any:
    low, high, axis, *_ = (*rest, 0)
    values, inside = _per_channel(x, scale, zero.int(), axis, low, high)
    return values.where(enabled.reshape([]) != 0, x), inside | (enabled.reshape([]) == 0)


def _after_frozen_observer(x: Tensor, _: Tensor, enabled: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *statistics, _, low, high, axis = rest[:8]
    return *_if_enabled(x, *statistics[2:], enabled, low, high, axis), *map(torch.clone, statistics)


def _per_channel_values(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> Any:
    if not zero.is_floating_point():
        require((zero >= low) & (zero <= high), "fake_quantize: a zero point is out of the codes' range")
    results = _per_channel(x, scale, zero, axis, low, high)
    return results if results is NotImplemented else results[0]


DECOMPOSITIONS: Decompositions = {
    aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default: _if_enabled,
    aten.fake_quantize_per_channel_affine.default: _per_channel_values,
    aten.fake_quantize_per_tensor_affine.default: _per_tensor,
    aten.fake_quantize_per_tensor_affine.tensor_qparams: _per_tensor,
    aten._fused_moving_avg_obs_fq_helper_functional.default: _after_frozen_observer,
}
