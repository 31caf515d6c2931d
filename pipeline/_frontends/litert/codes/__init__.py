"""The builtin ops on quantized tensors, code for code."""

from pipeline._frontends.litert.node import Lowering

LOWERINGS: dict[str, Lowering] = {}
