"""Devices, and models loaded on them. `pipeline.runtime` is its public face."""
