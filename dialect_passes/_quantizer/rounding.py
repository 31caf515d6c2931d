"""Codes and scales for a layer's weights."""

from dataclasses import dataclass

import numpy as np

from dialect_passes._quantizer.layers import Layer
from dialect_passes._quantizer.recipe import Scheme
from pipeline_ir.dtypes import Array
from pipeline_ir.quantization import Quantization


@dataclass(frozen=True)
class Rounded:
    """`codes` has the shape of the weights."""

    codes: Array
    parameters: Quantization


def round_weights(layer: Layer, scheme: Scheme) -> Rounded:
    weights, most = layer.weights.astype(np.float32), (1 << (scheme.weight_bits or 8) - 1) - 1
    peaks = np.abs(weights).max(layer.readers[0].summed, keepdims=True)
    scales = np.where(peaks > 0, peaks / most, 1).astype(np.float32)
    codes = np.rint(weights / scales).astype(np.int8)
    return Rounded(codes, Quantization.make(f"i{scheme.weight_bits}", scales))
