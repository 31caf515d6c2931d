"""Finds the first step, from the import to the device, that changes a model's results."""

from pipeline._tools.verify.steps import Finding, verify

__all__ = ["Finding", "verify"]
