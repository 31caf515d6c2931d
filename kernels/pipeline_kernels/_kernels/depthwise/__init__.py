"""Convolutions in which each channel has a window of its own."""
