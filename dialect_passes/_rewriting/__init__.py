"""Patterns, passes and the driver that applies them."""
