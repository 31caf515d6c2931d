"""Weights in f16."""

import numpy as np

from dialect_passes._quantizer.layers import Layer
from dialect_passes._quantizer.storing import Rounded
from pipeline_ir.halves import SMALLEST_NORMAL_HALF, Halves

# f16 ends just under 2 ** 16.
_TOP_EXPONENT = 15
_LEAST_F32_EXPONENT = int(np.finfo(np.float32).minexp)
# Fewer weights would save less than their scales and the alignment of those cost.
_FEWEST = 1024
_SHORTEST_ROW = 8


def why_not_halves(layer: Layer) -> str:
    """Empty if the layer is worth storing in f16."""
    if layer.source_bits != 32:
        return f"its weights have {layer.source_bits} bits"
    if any(Halves.of(reader.op) == Halves.UNFIT for reader in layer.readers):
        return "it is marked as unfit for f16"
    return "it is too small" if layer.size < _FEWEST or layer.shape[1] < _SHORTEST_ROW else ""


def round_to_halves(layer: Layer) -> Rounded:
    """Each row gets a power of two for a scale, which puts it at the top of f16's range.

    So nothing overflows, and a weight keeps its 11 bits down to 2 ** -28 of its row's largest. Less than that
    becomes zero, since kernels read f16 faster where there are no subnormals.
    """
    weights = layer.matrix()
    peaks = np.maximum(weights.max(1, keepdims=True), -weights.min(1, keepdims=True))
    exponents = np.maximum(np.frexp(peaks)[1] - _TOP_EXPONENT, _LEAST_F32_EXPONENT)
    scales = np.ldexp(np.float32(1), exponents)
    scaled = weights / scales
    scaled[np.abs(scaled) < SMALLEST_NORMAL_HALF] = 0
    return Rounded(scaled.astype(np.float16), 16, scales, None, layer.shape[1])
