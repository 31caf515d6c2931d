"""`compare`: how far a quantized model is from its float original, and which layers are why."""

from pipeline._tools.compare.api import compare
from pipeline._tools.compare.result import Comparison, RankedLayer

__all__ = ["Comparison", "RankedLayer", "compare"]
