"""Fitting kernels to a device by measurement. Only `problems` and `candidates` need the compiler."""
