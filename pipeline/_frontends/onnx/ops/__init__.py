"""How each op is lowered. Any other is expanded by its definition in the standard, if it has one."""

from collections.abc import Mapping
from types import MappingProxyType

from pipeline._frontends.onnx.node import Lowering
from pipeline._frontends.onnx.ops import (
    activations,
    attention,
    branches,
    convolution,
    elementwise,
    experts,
    grouped_attention,
    indexing,
    linear_attention,
    loops,
    matmul,
    normalization,
    operator_form,
    packed_weights,
    pooling,
    quantize,
    random,
    recurrent,
    reduction,
    regions,
    resize,
    selection,
    sequences,
    shape,
    signal,
    slices,
)

_FAMILIES = (
    activations,
    attention,
    branches,
    convolution,
    elementwise,
    experts,
    grouped_attention,
    indexing,
    linear_attention,
    loops,
    matmul,
    normalization,
    operator_form,
    packed_weights,
    pooling,
    quantize,
    random,
    recurrent,
    reduction,
    regions,
    resize,
    selection,
    sequences,
    shape,
    signal,
    slices,
)
LOWERINGS: Mapping[str, Lowering] = MappingProxyType(
    {name: lowering for family in _FAMILIES for name, lowering in family.LOWERINGS.items()}
)
