"""The typed layer that kernels are written on, and its lowering to SPIR-V."""
