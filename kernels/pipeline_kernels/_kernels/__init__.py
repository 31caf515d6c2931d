"""The kernels. Each is a function of a dispatch, a configuration and a target: see docs/kernels.md.

selection      Which family a dispatch gets, for which rows, and the layouts that it prefers
attention      Both products and the softmax between them
depthwise      Convolutions in which each channel has a window of its own
linear         Matmuls and convolutions, with their epilogues
reductions     Softmax, the norms and other reductions along rows
elementwise    Any other fused ops, and writes in place

Imports run down this list. In each of the last five, `choice` lists the families and picks one.
"""
