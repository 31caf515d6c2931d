"""Holds the PyTorch front end to PyTorch: its operator database, edge values, and random programs."""
