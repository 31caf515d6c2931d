"""Codes and scales for a layer's weights."""

import numpy as np

from dialect_passes._quantizer.layers import Layer
from dialect_passes._quantizer.recipe import Scheme
from dialect_passes._quantizer.storing import Rounded


def round_weights(layer: Layer, scheme: Scheme) -> Rounded:
    weights, bits = layer.matrix(), scheme.weight_bits or 8
    peaks = np.abs(weights).max(1, keepdims=True)
    scales = np.where(peaks > 0, peaks / ((1 << bits - 1) - 1), 1).astype(np.float32)
    return Rounded(np.rint(weights / scales).astype(np.int8), bits, scales, None, layer.shape[1])
