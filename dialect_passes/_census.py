"""The figures by which a module before and after the optimiser is compared."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Self

from torch_mlir import ir

from dialect_passes._moves.views import RESHAPES
from dialect_passes._quant.arithmetic import REQUANTIZE
from dialect_passes._quant.dissolved import Dissolved, read_dissolved_dequantize, read_dissolved_quantize
from pipeline_ir.control import CONTROL_OPS, graph_ops
from pipeline_ir.foreign import own_operation
from pipeline_ir.signature import entry_points
from pipeline_ir.values import is_static

_COMPUTE_NOTHING = ("arith.constant", "tensor.empty", "linalg.fill", *RESHAPES, *CONTROL_OPS)


@dataclass(frozen=True)
class Census:
    """Casts count whether they are quant ops or arithmetic. `float_bytes` sums the float tensors computed."""

    quantizes: int
    dequantizes: int
    requantizes: int
    float_bytes: int

    @classmethod
    def of(cls, module: ir.Module) -> Self:
        with own_operation(module).context:
            ops = [op for function in entry_points(module) for op in graph_ops(function)]
            kinds = Counter(map(_kind, ops))
            return cls(
                kinds["quant.qcast"], kinds["quant.dcast"], kinds[REQUANTIZE], sum(map(_float_bytes, ops))
            )


def _kind(op: ir.Operation) -> str:
    if op.name != "linalg.generic" or len(op.results) != 1:
        return op.name
    if "doc" in op.attributes and op.attributes["doc"].value == REQUANTIZE:
        return REQUANTIZE
    if isinstance(read_dissolved_quantize(op.result), Dissolved):
        return "quant.qcast"
    return "quant.dcast" if isinstance(read_dissolved_dequantize(op.result), Dissolved) else op.name


def _float_bytes(op: ir.Operation) -> int:
    types = [] if op.name in _COMPUTE_NOTHING else [result.type for result in op.results if is_static(result)]
    floats = [type_ for type_ in types if isinstance(type_.element_type, ir.FloatType)]
    return sum(math.prod(type_.shape) * type_.element_type.width // 8 for type_ in floats)
