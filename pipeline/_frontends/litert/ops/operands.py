"""Reading a node's operands and options, with the checks that LiteRT's kernels make."""

from typing import Any

import numpy as np

from pipeline._frontends.litert.node import Node
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import known_size
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.filters import evaluated
from pipeline._tensor_ops.loops import Body, elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import bits_of
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError, ModelError


def ensure(test: Body, *operands: Tensor, message: str) -> None:
    """An error unless the test holds for all elements: at once if they are known, or else after the run."""
    holds = elementwise(test, *operands, dtype=np.bool_)
    holds = reduction("and", holds, range(holds.rank))
    if all(x.array is not None for x in operands):
        holds = evaluated(holds)
    if (known := known_size(holds)) == 0:
        raise ModelError(message)
    if known != 1:
        require(holds, message)


def of_rank(node: Node, position: int, *ranks: int) -> Tensor:
    x = node[position]
    if x.rank not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise ModelError(f"its input '{node.input_name(position)}' must have rank {allowed}, not {x.rank}")
    return x


def of_shape(node: Node, position: int, shape: Shape) -> Tensor:
    x = node[position]
    if not are_alike(x.shape, shape):
        raise ModelError(
            f"its input '{node.input_name(position)}' must have the shape {shape}, not {x.shape}"
        )
    return x


def integers(node: Node, position: int) -> Tensor:
    """An operand that holds indices or sizes."""
    x = node[position]
    if x.dtype.kind not in "iu":
        raise ModelError(f"its input '{node.input_name(position)}' must hold integers, not {x.dtype.name}")
    return x


def scalar(node: Node, position: int) -> Tensor:
    """An operand of one element, at rank 0."""
    if node[position].size != 1:
        raise ModelError(f"its input '{node.input_name(position)}' must have one element")
    return reshape(node[position], ())


def alike(*operands: Tensor) -> tuple[Tensor, ...]:
    if len(types := dict.fromkeys(x.dtype.name for x in operands)) > 1:
        raise ModelError(f"its operands have the types {' and '.join(types)}")
    return operands


def refuse_bare_codes(x: Tensor, most_bits: int = 16) -> None:
    """For an op whose kernel takes any narrow integers for codes, and reads a scale of zero."""
    if x.dtype.kind in "iu" and bits_of(x.dtype) <= most_bits:
        raise CompileError(f"on {x.dtype.name} it needs scales. Cast plain integers to int32 first")


def positive(node: Node, option: str) -> int:
    value: int = node.option(option)
    if value < 1:
        raise ModelError(f"its option '{option}' must be positive, not {value}")
    return value


def listed(node: Node, option: str) -> list[Any]:
    values = getattr(node.options, option, None)
    return [] if values is None else list(np.asarray(values).tolist())
