"""Lowering one node: which table has it, and what is checked and folded afterwards."""

import struct
from collections.abc import Mapping

from pipeline._frontends.common.operands import inferred_elements
from pipeline._frontends.litert import codes, custom, lists, ops, products
from pipeline._frontends.litert.node import Lowering, Node, Port
from pipeline._frontends.litert.unknown import as_opaque, lowering_of_unknown
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.kept import keep_or_lower
from pipeline._tensor_ops.stated_scales import with_stated_scale
from pipeline._tensor_ops.tensor import Tensor, check_size, constant
from pipeline._units import format_type
from pipeline_errors import ModelError
from pipeline_ir.evaluator import Evaluator

# Larger constants are left to the back end, which knows what is worth storing.
_MOST_FOLDED = 1 << 12
# These stay ops, so that weights stay narrow in memory.
_WIDENINGS = ("CAST", "DEQUANTIZE")
# No schema says what an op takes. So a wrong rank, a missing operand or a stride of 0 shows as one of these.
_MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError, struct.error)
# A sparse constant is already dense when it is read.
_OF_ANY_TYPE: dict[str, Lowering] = {"DENSIFY": lambda node: node[0], lists.SET_ITEM: lists.set_item}


def lowering_for(node: Node) -> Lowering:
    """Needs only the node's ports, and not its operands."""
    tables: list[Mapping[str, Lowering]] = [_OF_ANY_TYPE, products.LOWERINGS, custom.LOWERINGS]
    if node.is_quantized:
        tables.append(codes.LOWERINGS)
    if not node.is_quantized or node.op in ops.MOVES:
        tables += [ops.LOWERINGS, {"DEQUANTIZE": lambda node: cast(node[0], node.dtype)}]
    # A custom op may have any name, but only builtins have lowerings in capitals.
    found = (table[node.op] for table in tables if node.op in table and node.is_custom != node.op.isupper())
    return next(found, None) or lowering_of_unknown(node, has_float_form=node.op in ops.LOWERINGS)


def lower(node: Node) -> list[Tensor]:
    try:
        lowered = keep_or_lower(
            f"litert.{node.op}", lambda: lowering_for(node)(node), lambda: as_opaque(node)
        )
    except _MISFITS as error:
        operands = ", ".join(
            "none" if x is None else format_type(x.dtype.name, x.shape) for x in node.operands
        )
        raise ModelError(f"its options do not fit its operands ({operands}): {error}") from error
    results = [lowered] if isinstance(lowered, Tensor) else list(lowered)
    if len(results) != len(node.outputs):
        raise ModelError(f"it gives {len(results)} outputs, but the file has {len(node.outputs)}")
    for result, port in zip(results, node.outputs, strict=True):
        check_size(result.shape)
        if result.dtype != port.dtype:
            raise ModelError(f"it gives {result.dtype}, but the file declares {port.dtype}")
    are_known = all(x is None or x.known is not None for x in node.operands)
    if are_known:
        return results if node.op in _WIDENINGS else [*map(_folded, results)]
    return results if node.op in ops.MOVES else [*map(_stated, results, node.outputs)]


def _stated(x: Tensor, port: Port) -> Tensor:
    scales = port.quantization
    return with_stated_scale(x, constant(scales.scale), constant(scales.zero)) if scales else x


def _folded(x: Tensor) -> Tensor:
    """As numbers or formulas of sizes, if it can be. This is how shape arithmetic disappears."""
    if x.known is not None or x.is_ranged or x.size > _MOST_FOLDED or x.dtype.kind == "c":
        return x
    if (array := Evaluator().get(x.padded)) is not None:
        return constant(array.view(x.dtype))
    return x if (sizes := inferred_elements(x)) is None else constant(sizes, x.dtype)
