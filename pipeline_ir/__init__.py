"""The typed layer over MLIR's bindings that this project's packages share. It is no public API."""
