"""Finds the first step, from the import to the device, that changes a model's results."""

from pipeline._tools.verify.api import verify
from pipeline._tools.verify.findings import Finding, Verification

__all__ = ["Finding", "Verification", "verify"]
