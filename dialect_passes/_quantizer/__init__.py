"""The quantizer: from a float model to one with quant ops.

`layers` finds the weights, a `Recipe` gives each layer a scheme, `rounding` chooses codes and scales, and
`apply` writes them into the IR.
"""
