"""Kernels in which several invocations share each row of a reduction."""
