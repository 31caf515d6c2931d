"""Weights as their files store them, and the layers that read them so."""

from pipeline._frontends.llm.weights.layers import experts, linear, lookup, row_bounds
from pipeline._frontends.llm.weights.matrix import Matrix
from pipeline._frontends.llm.weights.sources import (
    check_gguf_type,
    from_array,
    from_awq,
    from_gguf,
    from_gptq,
    quantized,
)

__all__ = [
    "Matrix",
    "check_gguf_type",
    "experts",
    "from_array",
    "from_awq",
    "from_gguf",
    "from_gptq",
    "linear",
    "lookup",
    "quantized",
    "row_bounds",
]
