"""`nn.RNN`, `nn.GRU` and `nn.LSTM` as one op each. PyTorch would trace every step, and so fix the length."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from pipeline._frontends.aten import recurrent
from pipeline._frontends.pytorch.nodes import aten, define_op
from pipeline._frontends.pytorch.tracing.recording import tensors_in


def _results(x: Tensor, hx: Tensor | Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    states, (*_, is_bidirectional, batch_first) = [hx] if isinstance(hx, Tensor) else hx, options
    steps, batch = (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    outputs = x.new_empty(steps, batch, states[0].shape[-1] * (1 + is_bidirectional))
    return outputs.transpose(0, 1) if batch_first else outputs, *(h.new_empty(h.shape) for h in states)


def _stand_in(op: Any) -> Any:
    return define_op(str(op._schema).replace(f"aten::{op.__name__}", op.overloadpacket.__name__), _results)


RECURRENT_OPS = [getattr(aten, name).input for name in recurrent.LOWERINGS]
_STAND_INS = {
    function: stand_in
    for op, stand_in in zip(RECURRENT_OPS, map(_stand_in, RECURRENT_OPS), strict=True)
    for function in (op, op.overloadpacket, getattr(torch, op.overloadpacket.__name__))
}


def kept_whole(function: Any, args: Sequence[Any]) -> Any:
    """What to call in its place. Only PyTorch knows what autocast or a tensor class does in a step."""
    if function not in _STAND_INS or torch.is_autocast_enabled("cpu"):
        return function
    is_packed = len(args) < 4 or not isinstance(args[3], bool)
    has_classes = any(map(is_traceable_wrapper_subclass, tensors_in(args)))
    return function if is_packed or has_classes else _STAND_INS[function]
