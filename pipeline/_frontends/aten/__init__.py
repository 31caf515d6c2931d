"""The few PyTorch ops to which all others are decomposed, each decoded onto the tensor ops.

Both the PyTorch front end and the torch dialect of the MLIR front end use them. Neither needs PyTorch here.
"""

from types import MappingProxyType
from typing import Any

from pipeline._frontends.aten import (
    assertions,
    bags,
    complex_numbers,
    indexing,
    movement,
    norms,
    pointwise,
    positions,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    selection,
    windows,
)
from pipeline._frontends.aten.call import Call
from pipeline._frontends.aten.promotion import promoted
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.dtypes import DType

POINTWISE = frozenset(pointwise.LOWERINGS)
# The sweep of PyTorch's ops cannot judge these, so `checked.txt` does not gate them. Tests do cover them.
UNGATED = frozenset((*bags.LOWERINGS, *quantized.LOWERINGS, *random.LOWERINGS, "torchvision.nms"))
# Ops that can take a position as a tensor of rank zero, and arguments that can be one in any op.
TAKING_POSITIONS = frozenset(positions.LOWERINGS)
AS_ELEMENTS = ("fill_value", "self")
# Ops that find the sizes of their results, where a call does not give them.
FINDING_SIZES = frozenset(("arange", "cat", "index", "slice", *selection.LOWERINGS))

_FAMILIES = (
    assertions,
    bags,
    indexing,
    movement,
    norms,
    pointwise,
    positions,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    selection,
    windows,
)
_REAL = {name: lowering for family in _FAMILIES for name, lowering in family.LOWERINGS.items()}
# By an op's name without its overload. One outside ATen has its namespace too: `torchao.quantize_affine`.
LOWERINGS = MappingProxyType(complex_numbers.extend(_REAL))


def lower(call: Call, common: DType | None = None) -> Any:
    """Builds the call's result or results. `common` is as for `promoted`.

    What PyTorch leaves implicit is spelled out here, so that no lowering has to know it: dimensions count
    from the front, and the operands are in the type that the op computes in.
    """
    results = LOWERINGS[call.name](promoted(call.from_the_front(), common).without_scalars())
    return pointwise.converted(results, call.dtype) if isinstance(results, Tensor) else results
