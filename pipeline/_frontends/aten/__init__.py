"""The few PyTorch ops to which all others are decomposed, each decoded onto the tensor ops.

Both the PyTorch front end and the torch dialect of the MLIR front end use them. Neither needs PyTorch here.
"""

from types import MappingProxyType

from pipeline._frontends.aten import (
    assertions,
    bags,
    complex_numbers,
    indexing,
    movement,
    norms,
    pointwise,
    products,
    quantized,
    reductions,
    resize,
    windows,
)

POINTWISE = frozenset(pointwise.LOWERINGS)
# The sweep of PyTorch's ops has no cases for these, so `checked.txt` does not gate them. Tests do cover them.
UNGATED = frozenset((*bags.LOWERINGS, *quantized.LOWERINGS))

_FAMILIES = (
    assertions,
    bags,
    indexing,
    movement,
    norms,
    pointwise,
    products,
    quantized,
    reductions,
    resize,
    windows,
)
_REAL = {name: lowering for family in _FAMILIES for name, lowering in family.LOWERINGS.items()}
# By an op's name without its overload. One outside ATen has its namespace too: `torchao.quantize_affine`.
LOWERINGS = MappingProxyType(complex_numbers.extend(_REAL))
