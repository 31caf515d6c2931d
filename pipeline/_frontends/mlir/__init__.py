"""MLIR text, bytecode and modules: the torch dialect, TOSA, StableHLO and linalg."""
