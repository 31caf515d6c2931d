"""Ops that draw random numbers. These come from the model's state `random`, and are not LiteRT's."""

import zlib

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import floats
from pipeline._frontends.litert.ops.operands import of_rank
from pipeline._frontends.litert.ops.shapes import shape_in
from pipeline._tensor_ops import random
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.norms import softmax
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError


def _stream(node: Node) -> random.Stream:
    """Two seeds of zero ask for none."""
    seeds = node.option("seed"), node.option("seed2")
    return zlib.crc32(str(seeds).encode()) >> 1 if any(seeds) else None


def _draw(node: Node) -> Tensor:
    if not is_floating(node.dtype):
        raise ModelError(f"it draws floats, not {node.dtype.name}")
    draw = random.uniform if node.op == "RANDOM_UNIFORM" else random.normal
    return draw(shape_in(node, 0), node.dtype, stream=_stream(node))


def _multinomial(node: Node) -> Tensor:
    weights, count = softmax(floats(of_rank(node, 0, 2)), 1), node.size(1)
    require_at_most(0, count, f"it cannot draw {count} samples")
    return cast(random.categorical(weights, count, _stream(node)), node.dtype)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"), _draw),
    "MULTINOMIAL": _multinomial,
}
