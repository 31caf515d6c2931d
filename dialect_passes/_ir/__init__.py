"""A thin typed layer over MLIR's bindings."""
