"""The CPU reference: the oracle for passes and kernels, and the device where there is no Vulkan."""

from pipeline._reference.evaluator import Reference
from pipeline._reference.jit import Jit

__all__ = ["Jit", "Reference"]
