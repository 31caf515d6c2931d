"""The few ATen ops to which all others are decomposed, as linalg."""

from types import MappingProxyType

from pipeline._frontends.aten import (
    assertions,
    complex_numbers,
    indexing,
    movement,
    norms,
    pointwise,
    products,
    reductions,
    windows,
)

POINTWISE = frozenset(pointwise.LOWERINGS)
_FAMILIES = (assertions, indexing, movement, norms, pointwise, products, reductions, windows)
_REAL = {name: lowering for family in _FAMILIES for name, lowering in family.LOWERINGS.items()}
LOWERINGS = MappingProxyType(complex_numbers.extend(_REAL))
