"""Kernels that a plugin has written. They become SPIR-V at once, and are checked in that form."""
