"""Blocks: the runs of a linear's input that share a scale, once it is rounded to int8."""

BLOCK = 32
# With shorter groups of weights, scaling their sums would take longer than the products.
LEAST_GROUP = 16
