"""Weights in f16."""

import numpy as np

from dialect_passes._quantizer.layers import Layer
from dialect_passes._quantizer.storing import Rounded
from pipeline_ir.halves import LARGEST_HALF

_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
# f16 ends just under 2 ** 16.
_TOP_EXPONENT = 15
_LEAST_F32_EXPONENT = int(np.finfo(np.float32).minexp)


def round_to_halves(layer: Layer) -> Rounded:
    """Nothing overflows, and no row or column fades into the subnormals, where f16 has fewer digits.

    Where that would happen, each row gets a power of two for a scale, which puts it at the top of the range.
    """
    weights = layer.matrix()
    rows, columns = (np.maximum(weights.max(axis), -weights.min(axis)) for axis in (1, 0))
    scales = np.ones((len(rows), 1), np.float32)
    peaks = np.concatenate([rows, columns])
    if peaks.max() > LARGEST_HALF or ((peaks > 0) & (peaks < _SMALLEST_NORMAL)).any():
        exponents = np.frexp(rows)[1] - _TOP_EXPONENT
        scales = np.ldexp(scales, np.maximum(exponents, _LEAST_F32_EXPONENT)[:, None])
        weights = weights / scales
    return Rounded(weights.astype(np.float16), 16, scales, None, layer.shape[1])
