"""Kernels in which each invocation computes a few elements by itself."""
