"""Finds the first pass or kernel whose results depart from the reference's."""

from pipeline._tools.verify.steps import Finding, verify

__all__ = ["Finding", "verify"]
