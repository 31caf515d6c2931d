"""Fitting kernels to a device by measurement. Only `candidates` and `ceilings` need the compiler."""
