"""torchao's MX and NVFP4 weights.

Their own code decodes FP4 with masks and shifts, in which no kernel could recognise a weight. So the program
gets a stand-in of the same shape, and the importer builds code × scale in its place.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.export import ExportedProgram

from pipeline._frontends.pytorch.arrays import numpy_dtype, to_array
from pipeline._tensor_ops.quantization import GivenQuantization, dequantize
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir.constants import make_constant

Decoders = dict[str, Callable[[], Tensor]]


def with_stand_ins(program: ExportedProgram) -> tuple[ExportedProgram, Decoders]:
    """The program without its block-scaled weights, and a builder for each of them, by name."""
    weights = {name: weight for name, weight in program.state_dict.items() if _is_block_scaled(weight)}
    if not weights:
        return program, {}
    stand_ins = {
        name: torch.nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype), requires_grad=False)
        for name, weight in weights.items()
    }
    program = copy.copy(program)
    program._state_dict = {**program.state_dict, **stand_ins}
    return program, {name: partial(_decode, weight) for name, weight in weights.items()}


def _is_block_scaled(weight: Any) -> bool:
    """With quantized activations too, the tensor's class has more to do than to dequantize."""
    if type(weight).__name__ not in ("MXTensor", "NVFP4Tensor") or weight.act_quant_kwargs is not None:
        return False
    is_fp6 = isinstance(getattr(weight, "elem_dtype", None), str)
    return weight.dim() == 2 and weight.qdata.is_contiguous() and not is_fp6


def _decode(weight: Any) -> Tensor:
    from torchao.prototype.mx_formats.utils import from_blocked

    rows, columns = weight.shape
    if weight.qdata.shape[1] == columns:
        codes = to_array(weight.qdata)
    else:
        pairs = to_array(weight.qdata.view(torch.uint8))
        codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(rows, columns).view(ml_dtypes.float4_e2m1fn)
    scales = weight.scale
    if weight.is_swizzled_scales:
        scales = from_blocked(scales, rows, columns // weight.block_size)
    scales = scales.float()
    if getattr(weight, "per_tensor_scale", None) is not None:
        scales = weight.per_tensor_scale * scales
    parameters = GivenQuantization(codes.dtype, [1, weight.block_size], constant(to_array(scales)))
    return dequantize(Tensor(make_constant(codes), codes.dtype), parameters, numpy_dtype(weight.dtype))
