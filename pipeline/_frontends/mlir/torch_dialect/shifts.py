"""torch-mlir folds away a pad whose result has its operand's shape, such as the shift `pad(x, [1, -1])`."""

from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir.torch_values import (
    constant_value,
    has_known_type,
    shape_and_dtype,
    torch_int,
    torch_name,
    vtensor_type,
)
from pipeline_ir import build
from pipeline_ir.editing import before

PADS = ("aten.constant_pad_nd", "aten.pad")


def split_shifts(module: ir.Module) -> None:
    """A pad with amounts of both signs becomes one that only adds, and one that only crops."""
    for op in module_ops(module):
        if torch_name(op) in PADS and has_known_type(op.operands[0]):
            amounts = constant_value(op.operands[1])
            if isinstance(amounts, list) and min(amounts, default=0) < 0 < max(amounts):
                _split(op, amounts)


def _split(pad: ir.Operation, amounts: list[int]) -> None:
    x, given, *options = pad.operands
    (shape, dtype), added = shape_and_dtype(x), [max(amount, 0) for amount in amounts]
    # The amounts come in pairs, from the last axis on.
    sizes = [size + sum(added[2 * n : 2 * n + 2]) * (size >= 0) for n, size in enumerate(reversed(shape))]
    with before(pad):
        operands = [x, _list_of(added, given.type), *options]
        pad.operands[0] = build.create(pad.name, vtensor_type(sizes[::-1], dtype), operands)
        pad.operands[1] = _list_of([min(amount, 0) for amount in amounts], given.type)


def _list_of(numbers: list[int], type_: ir.Type) -> ir.Value:
    return build.create("torch.prim.ListConstruct", type_, list(map(torch_int, numbers)))
