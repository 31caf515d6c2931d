"""Passes from MLIR to MLIR that keep quantization exact."""
