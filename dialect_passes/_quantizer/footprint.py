"""The bytes that a layer takes in each scheme, known without rounding it."""

from dialect_passes._quantizer.layers import Layer
from dialect_passes._quantizer.recipe import Scheme


def stored_bytes(layer: Layer, scheme: Scheme) -> int:
    """Of its codes, scales and zero points, without a kernel's padding."""
    if scheme.weight_bits == 4:
        return int(layer.size * 4.625) // 8
    if scheme.weight_bits == 8:
        return layer.size + 4 * layer.shape[0]
    return layer.size * min(layer.source_bits, 16 if scheme == Scheme.F16 else 64) // 8
