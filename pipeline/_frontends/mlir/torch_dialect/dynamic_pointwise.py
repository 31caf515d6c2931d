"""Pointwise ops on tensors with `?`.

The lowerings of `aten` need sizes. So the op is lowered on tensors of one element, and the scalar ops that
this gives become the body of one `linalg.generic` over the real operands.
"""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from pipeline._frontends.mlir.dialects.broadcasts import assert_full_size
from pipeline_errors import ModelError
from pipeline_ir import build
from pipeline_ir.constants import read_constant
from pipeline_ir.editing import clone_ops
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import sizes_of
from pipeline_ir.traversal import arguments_of, body_of, producer, returned_values, top_level_ops
from pipeline_ir.values import is_tensor


def lower_pointwise(
    tensors: Sequence[ir.Value], element: ir.Type, lower: Callable[[list[ir.Value]], ir.Value]
) -> ir.Value:
    """`lower` gets a tensor of one element for each of `tensors`, of rank zero if that one is."""
    _require_equal_sizes(tensors)

    def body(*scalars: ir.Value) -> ir.Value:
        types = (build.tensor_type([1][: tensor.type.rank], tensor.type.element_type) for tensor in tensors)
        singles = [
            build.create("tensor.from_elements", t, [scalar])
            for t, scalar in zip(types, scalars, strict=True)
        ]
        return _element_of(lower(singles), dict(zip(singles, scalars, strict=True)))

    result = build.elementwise(tensors, element, body)
    for op in reversed(list(body_of(result.owner.operation).operations)):
        if any(map(is_tensor, op.results)):
            op.erase()
    return result


def _require_equal_sizes(tensors: Sequence[ir.Value]) -> None:
    first: dict[int, Dim] = {}
    for tensor in tensors:
        for axis, size in enumerate(sizes_of(tensor), -tensor.type.rank):
            if size == 1:
                continue
            full = first.setdefault(axis, size)
            if isinstance(size, int) and isinstance(full, int) and size != full:
                raise ModelError(f"the sizes {full} and {size} do not broadcast")
            assert_full_size(size, full)


def _element_of(single: ir.Value, known: dict[ir.Value, ir.Value]) -> ir.Value:
    """Repeats on scalars what made the tensor."""
    if single in known:
        return known[single]
    if (number := read_constant(single)) is not None:
        known[single] = build.scalar(number.item(), single.type.element_type)
    elif op := producer(single, "linalg.generic"):
        inputs = [_element_of(operand, known) for operand in list(op.operands)[:-1]]
        values = dict(zip(arguments_of(op), inputs, strict=False))
        clone_ops(top_level_ops(op), values)
        known[single] = values.get(returned_values(op)[0], returned_values(op)[0])
    else:
        known[single] = _element_of(single.owner.operands[0], known)
    return known[single]
