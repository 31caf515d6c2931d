"""The bytes that a layer takes in each scheme, known without rounding it."""

from dialect_passes._quantizer.dynamic import is_in_blocks
from dialect_passes._quantizer.layers import Layer
from dialect_passes._quantizer.observed import statistics_of
from dialect_passes._quantizer.recipe import Scheme
from dialect_passes._quantizer.rounding import coding_of
from dialect_passes._quantizer.static.inputs import inputs_of


def stored_bytes(layer: Layer, scheme: Scheme) -> int:
    """Of its codes, scales and zero points, without a kernel's padding."""
    if scheme.weight_bits is None:
        return layer.size * (min(layer.source_bits, 16) if scheme == Scheme.F16 else layer.source_bits) // 8
    with layer.constant.context:
        inputs = inputs_of(layer) if scheme == Scheme.W8A8 else ()
        has_blocks = any(not statistics_of(found.value) and is_in_blocks(found.reader) for found in inputs)
    coding, (rows, depth) = coding_of(layer, scheme, has_blocks=has_blocks), layer.shape
    groups = rows * -(-depth // coding.group)
    return (layer.size * coding.bits + groups * (16 + coding.bits * coding.has_zeros)) // 8
