"""Fitting kernels to a device by measurement. Only `candidates` needs the compiler."""
