"""The layers of a model: its float weights, each as one matrix, and the ops that read them."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from dialect_passes._moves import move_from
from dialect_passes._moves.move import estimated_size
from dialect_passes._moves.origins import HORIZON
from dialect_passes._quantizer.names import Namer, own_name
from dialect_passes._quantizer.readers import Kind, Reader, find_readers
from dialect_passes._quantizer.sources import Source, find_sources
from pipeline_ir.attributes import EXACT, KEPT, LAYER
from pipeline_ir.control import graph_ops
from pipeline_ir.dtypes import Array, bit_width, is_float
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.locations import describe_location
from pipeline_ir.remembering import unchanging
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import users
from pipeline_ir.values import shape_of, type_of

__all__ = ["Kind", "Layer", "LeftAlone", "Reader", "find_layers", "state_names", "survey"]

# Added to attention's scores, numbers as low as these hide a key. Some embeddings reach a few hundred.
_HIDING = {Kind.TABLE: -100, Kind.EMBEDDING: -9000}


@dataclass(frozen=True, eq=False)
class Layer:
    """One matrix of weights. A row is an output channel, or a row of a table.

    Its name is the model's own, and the same in every copy of the module. Equal weights are one layer, as
    when they are tied or several entry points have them.
    """

    name: str
    # The matrix, with its rows and its depth still in the axes of the first reader.
    weights: Array
    readers: list[Reader]
    # The constant that the weights are, or the largest that they are computed from.
    constant: ir.Value
    # The size of one of its elements.
    source_bits: int

    @property
    def kind(self) -> Kind:
        return self.readers[0].kind

    @property
    def size(self) -> int:
        return self.weights.size

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the depth."""
        return _matrix_shape(self.weights, self.readers[0])

    @property
    def location(self) -> str:
        return describe_location(self.readers[0].op.location)

    def matrix(self) -> Array:
        """In f32. It may be the module's own memory."""
        return np.ascontiguousarray(self.weights, np.float32).reshape(self.shape)


@dataclass(frozen=True)
class LeftAlone:
    """A constant that is read as weights are, but that no scheme may change."""

    name: str
    reason: str
    location: str


def find_layers(module: ir.Module | ir.Operation) -> list[Layer]:
    """In the order of the program."""
    return survey(module)[0]


def survey(module: ir.Module | ir.Operation) -> tuple[list[Layer], list[LeftAlone]]:
    """The layers, and what only looks like one."""
    layers: list[Layer] = []
    others: list[LeftAlone] = []
    alike: dict[object, list[Layer]] = defaultdict(list)
    names, other_names = Namer(), Namer()
    with module.context, unchanging():
        for reader, source in _readers(module.operation):
            constant = source.main if source.constants else None
            if isinstance(weights := _weights(reader, source), str):
                place = describe_location(reader.op.location)
                others.append(LeftAlone(other_names.name(reader, constant), weights, place))
                continue
            candidates = alike[
                _matrix_shape(weights, reader), float(weights.flat[0]), float(weights.flat[-1])
            ]
            if tied := next((layer for layer in candidates if _are_equal(layer.weights, weights)), None):
                tied.readers.append(reader)
            else:
                bits = bit_width(type_of(source.main))
                layers.append(Layer(names.name(reader, constant), weights, [reader], source.main, bits))
                candidates.append(layers[-1])
    return layers, others


def state_names(module: ir.Module) -> None:
    """Puts the layers' names into attributes, since printed IR has no locations."""
    with module.context, unchanging():
        for reader, source in list(_readers(module.operation)):
            if source.constants and not source.has_codes and (name := own_name(reader, source.main)):
                LAYER.set(source.main.owner.operation, name)


def _readers(root: ir.Operation) -> Iterator[tuple[Reader, Source]]:
    functions = [root] if root.name == "func.func" else root.regions[0].blocks[0].operations
    for function in (op.operation for op in functions):
        if function.name == "func.func" and not KEPT.is_on(function):
            sources = find_sources(function)
            for reader in find_readers(graph_ops(function), sources):
                yield reader, sources[reader.value]


def _weights(reader: Reader, source: Source) -> Array | str:
    """What a reader reads, or why that is no layer."""
    if source.has_codes or not is_float(type_of(reader.value)):
        return "its weights are already quantized"
    if not reader.op.name.startswith(("linalg.", "tensor.")):
        return "it goes to an op that is kept whole, or that only a plugin knows"
    if any(EXACT.is_on(constant.owner.operation) for constant in source.constants):
        return "its numbers are marked as exact"
    if reader.kind == Kind.EMBEDDING and _holds_factors(reader.op.result):
        return "its rows are factors, such as scales or the cosines of a rotary embedding"
    if reader.kind == Kind.EMBEDDING and _holds_indices(reader.op.result):
        return "its rows become integers, such as indices"
    if (array := Evaluator().get(reader.value)) is None:
        return "its weights cannot be computed at compile time"
    with np.errstate(invalid="ignore"):
        least, most = float(array.min()), float(array.max())
    if not max(-least, most) <= float(np.finfo(np.float32).max):
        return "not all its numbers are finite"
    is_on_or_off = 0 in (least, most) and ((array == least) | (array == most)).all()
    if is_on_or_off or least <= _HIDING.get(reader.kind, -math.inf):
        return "it is a mask"
    if reader.kind == Kind.TABLE and _holds_coordinates(array):
        return "it looks like a grid of coordinates"
    units = [axis for axis in range(array.ndim) if axis not in reader.axes]
    return array.transpose(*units, *reader.axes)[(0,) * len(units)]


def _holds_coordinates(table: Array) -> bool:
    """Such as a detector's anchors, which take small offsets. They have one sign, or few values."""
    rarer_sign = min(int((table < 0).sum()), int((table > 0).sum()))
    return rarer_sign < table.size // 20 or np.unique(table).size <= 2 * math.isqrt(table.size)


def _holds_factors(rows: ir.Value) -> bool:
    """Whether looked-up rows multiply a larger tensor, with each number serving several of its elements."""
    return any(
        op.first_output > 1 and op.is_parallel and _size(op.op.result) > _size(rows) and "arith.mulf" in names
        for op, names in _uses(rows)
    )


def _holds_indices(rows: ir.Value) -> bool:
    return any(names & {"arith.fptosi", "arith.fptoui"} for _, names in _uses(rows))


def _uses(rows: ir.Value) -> Iterator[tuple[Structured, set[str]]]:
    """The ops that read them, through moves and unary ops, with the names of the scalar ops that do."""
    pending, budget = deque([rows]), HORIZON
    while pending and (budget := budget - 1):
        value = pending.popleft()
        for user in users(value):
            op = Structured.of(user)
            if move_from(value, user) or user.name == "tensor.concat" or (op and op.first_output == 1):
                pending.append(user.result)
            if op and value in op.operands:
                yield op, {reader.name for reader in users(op.body.arguments[op.operands.index(value)])}


def _size(tensor: ir.Value) -> int:
    return estimated_size(shape_of(tensor))


def _matrix_shape(weights: Array, reader: Reader) -> tuple[int, int]:
    rows = math.prod(weights.shape[: len(reader.row_axes)])
    return rows, weights.size // rows


def _are_equal(first: Array, second: Array) -> bool:
    return np.array_equal(first, second.reshape(first.shape))
