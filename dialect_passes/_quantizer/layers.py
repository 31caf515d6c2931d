"""The layers of a model: its float weights, and the ops that read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from torch_mlir import ir

from dialect_passes._moves import move_from
from pipeline_ir.constants import read_constant
from pipeline_ir.control import graph_ops
from pipeline_ir.dtypes import Array, is_float
from pipeline_ir.locations import describe_location
from pipeline_ir.signature import entry_points
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import users
from pipeline_ir.values import is_plain_tensor, type_of


class Kind(StrEnum):
    LINEAR = "linear"
    CONVOLUTION = "convolution"
    EMBEDDING = "embedding"


@dataclass(frozen=True)
class Reader:
    """An op that multiplies by weights, or looks up their rows."""

    op: ir.Operation
    kind: Kind
    # The position of the operand that the weights multiply. An embedding has none.
    activation: int | None
    # The axes of the constant that it sums over, or that make up a row.
    summed: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Layer:
    """One tensor of weights. Its name is the model's own, and the same in every copy of the module."""

    name: str
    weights: Array
    constants: list[ir.Value]
    readers: list[Reader]


def find_layers(module: ir.Module) -> list[Layer]:
    """In the order of the program."""
    with module.context:
        return _layers(module)


def _layers(module: ir.Module) -> list[Layer]:
    layers: dict[str, Layer] = {}
    for op in (op for entry in entry_points(module) for op in graph_ops(entry)):
        if op.name != "arith.constant" or not is_plain_tensor(op.result) or not is_float(type_of(op.result)):
            continue
        axes = {axis: axis for axis in range(op.result.type.rank)}
        if (readers := list(_readers(op.result, axes))) and (weights := read_constant(op.result)) is not None:
            name = describe_location(op.location).removesuffix(".weight")
            name += f"#{len(layers)}" * (name in layers)
            layers[name] = Layer(name, weights, [op.result], readers)
    return list(layers.values())


def _readers(value: ir.Value, axes: dict[int, int]) -> Iterator[Reader]:
    """`axes` maps the dimensions of `value` to the constant's."""
    for user in users(value):
        product = Structured.of(user)
        if move := move_from(value, user):
            followed = {to: axes[dim] for dim, to in move.followed().items() if dim in axes}
            if move.kind == "gather":
                yield Reader(move.op, Kind.EMBEDDING, None, tuple(followed.values()))
            else:
                yield from _readers(move.op.result, followed)
        elif product and len(product.factors) == 2:
            own, other = sorted(product.factors, key=lambda number: product.operands[number] != value)
            loops = product.loop_numbers[own]
            summed = tuple(sorted(axes[dim] for dim in axes if loops[dim] in product.reduced))
            slides = None in product.loop_numbers[other]
            yield Reader(user, Kind.CONVOLUTION if slides else Kind.LINEAR, other, summed)
