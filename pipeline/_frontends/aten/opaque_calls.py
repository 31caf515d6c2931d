"""A call of any PyTorch op as an opaque op.

mylib.scale(x, None, 0.5)   becomes   "mylib.scale"(%x) {operand_names = ["x"], factor = 0.5}
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline._tensor_ops.complex_numbers import Complex
from pipeline._tensor_ops.opaque import opaque
from pipeline._tensor_ops.tensor import Shape, Tensor, constant
from pipeline_errors import CompileError
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import Size


def opaque_call(
    name: str, overload: str, arguments: Mapping[str, Any], results: Sequence[tuple[Shape, DType]]
) -> list[Tensor]:
    """Tensors are its operands, as are numbers that only a call knows. The other arguments are attributes."""
    operands: list[tuple[str, Tensor | None]] = []
    attributes: dict[str, Any] = {}
    for key, argument in arguments.items():
        items = argument if isinstance(argument, list | tuple) else [argument]
        if any(isinstance(item, Complex | complex) for item in items):
            raise CompileError("complex numbers are not supported here. Pass torch.view_as_real of them")
        if any(isinstance(item, Tensor | Size) for item in items):
            operands += [(key, x if isinstance(x, Tensor | None) else constant(x)) for x in items]
        else:
            attributes[key] = argument
    attributes["operand_names"] = [key for key, x in operands if x is not None]
    if overload not in ("", "default"):
        attributes["overload"] = overload
    return opaque(name, [x for _, x in operands], attributes, results)
