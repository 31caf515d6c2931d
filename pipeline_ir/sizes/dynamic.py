"""The `?` of a tensor's type, as a `Size`. Equal sizes then compare equal, however the IR spells them.

    %c = tensor.concat dim(0) %a, %b : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>

`sizes_of(%c)` is `[dim(%a, 0) + dim(%b, 0)]`. The builders take such a size wherever they take an int, and
emit the ops that compute it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch_mlir import ir

from pipeline_ir.affine import evaluate_map
from pipeline_ir.sizes.size import Dim, Size, Symbol, divided_evenly, fold, is_ranged
from pipeline_ir.traversal import producer

DYNAMIC = ir.ShapedType.get_dynamic_size()
# The `arith` op for each op of a formula.
ARITH_OPS = {
    "+": "arith.addi",
    "-": "arith.subi",
    "*": "arith.muli",
    "//": "arith.floordivsi",
    "min": "arith.minsi",
    "max": "arith.maxsi",
}
# How many ops one question may look through, which keeps every pass linear in the size of the graph.
_HORIZON = 48
_ELEMENTWISE = ("quant.", "arith.", "math.", "tensor.cast", "tensor.bitcast")
_LARGEST_INDEX = (1 << 63) - 1


@dataclass(frozen=True)
class _ValueSymbol(Symbol):
    """A dimension of a tensor, or without `dim` a value of type index. It has no slot."""

    value: ir.Value
    dim: int | None

    holds_ir = True

    @property
    def order(self) -> tuple[int, Any]:
        return self.slot, self

    def __lt__(self, other: _ValueSymbol) -> bool:
        """In the order of the IR, so that what is built from a formula is the same in every run."""
        mine, theirs = producer(self.value), producer(other.value)
        if mine is not None and theirs is not None and mine != theirs:
            return mine.block == theirs.block and mine.is_before_in_block(theirs)
        return self._numbers < other._numbers

    @property
    def _numbers(self) -> tuple[bool, int, int]:
        is_result = producer(self.value) is not None
        return is_result, self.value.result_number if is_result else self.value.arg_number, self.dim or 0

    def __str__(self) -> str:
        return self.value.get_name() if self.dim is None else f"dim({self.value.get_name()}, {self.dim})"


def sizes_of(tensor: ir.Value) -> list[Dim]:
    """A tensor's shape, with a `Size` for each `?`. That names the tensor itself only as a last resort."""
    shape = tensor.type.shape
    return [_Reader().dim(tensor, dim) for dim in range(len(shape))] if DYNAMIC in shape else shape


def mixed_operands(op: ir.Operation, attribute: str, segment: int) -> list[int | ir.Value]:
    """A list such as `[0, %start]`. An attribute has its constants, and one segment of operands the rest."""
    numbers = list(op.attributes[attribute])
    if DYNAMIC not in numbers:
        return numbers
    lengths = [1] if op.name == "tensor.expand_shape" else op.attributes["operandSegmentSizes"]
    operands = iter(list(op.operands)[sum(list(lengths)[:segment]) :])
    return [next(operands) if number == DYNAMIC else number for number in numbers]


def mixed_list(op: ir.Operation, attribute: str, segment: int) -> list[Dim]:
    """`mixed_operands`, with a `Size` for each value."""
    return _Reader().mixed_list(op, attribute, segment)


def type_shape(sizes: Iterable[Dim]) -> list[int]:
    return [DYNAMIC if isinstance(size, Size) else size for size in sizes]


def build_size(size: Dim) -> ir.Value:
    """As an `index`, at the insertion point."""

    def leaf(part: Symbol | int) -> ir.Value:
        if not isinstance(part, Symbol):
            return _index(part)
        assert isinstance(part, _ValueSymbol), "the symbol of a range is read by `ranges.size_value`"
        return part.value if part.dim is None else _index_op("tensor.dim", part.value, _index(part.dim))

    # The only quotients here are those of an expansion, whose sizes are not negative.
    names = ARITH_OPS | {"//": "arith.divui"}
    return fold(size, leaf, {op: partial(_index_op, name) for op, name in names.items()})


def build_dynamic(sizes: Iterable[Dim]) -> list[ir.Value]:
    """The operands that go with `type_shape`."""
    return [build_size(size) for size in sizes if isinstance(size, Size)]


def collapsed(sizes: Sequence[Dim], groups: Iterable[Sequence[int]]) -> list[Dim]:
    """The product of each group of sizes. As MLIR demands, it is a `?` if any of them is."""
    factors = ([sizes[dim] for dim in group] for group in groups)
    return [Size.of(math.prod(group)) if is_ranged(group) else math.prod(group) for group in factors]


def reassociation(reshape: ir.Operation) -> list[list[int]]:
    return [[dim.value for dim in group] for group in reshape.attributes["reassociation"]]


def size_before(op: ir.Operation, query: ir.Operation) -> Dim | None:
    """What a `tensor.dim` of an op's result gives, in terms of what comes before the op."""
    tensor, dim = query.operands[0], _constant(query.operands[1])
    if dim is None or not isinstance(tensor.type, ir.RankedTensorType) or not 0 <= dim < tensor.type.rank:
        return None
    size = Size.of(_Reader().dim(tensor, dim))
    values = (symbol.value for symbol in size.symbols if isinstance(symbol, _ValueSymbol))
    return None if any(value in list(op.results) for value in values) else size


class _Reader:
    """Follows a size back through the ops that define it."""

    def __init__(self) -> None:
        self._budget = _HORIZON

    def dim(self, tensor: ir.Value, dim: int) -> Dim:
        if (size := tensor.type.shape[dim]) != DYNAMIC:
            return int(size)
        op = self._producer(tensor)
        found = None if op is None else self._result_dim(op, tensor, dim)
        return _symbol(tensor, dim) if found is None else Size.of(found)

    def index(self, value: ir.Value) -> Dim:
        if (number := _constant(value)) is not None:
            return number
        op = self._producer(value)
        if op is not None and op.name == "tensor.dim" and (dim := _constant(op.operands[1])) is not None:
            tensor = op.operands[0]
            if isinstance(tensor.type, ir.RankedTensorType) and 0 <= dim < tensor.type.rank:
                return self.dim(tensor, dim)
        if op is not None and op.name in ("arith.addi", "arith.subi", "arith.muli"):
            a, b = map(self.index, op.operands)
            return a + b if op.name == "arith.addi" else a - b if op.name == "arith.subi" else a * b
        if op is not None and op.name == "affine.apply":
            mapping = op.attributes["map"].value
            if not any(division in str(mapping) for division in ("floordiv", "ceildiv", "mod")):
                return evaluate_map(mapping, list(map(self.index, op.operands)))[0]
        return _symbol(value)

    def mixed_list(self, op: ir.Operation, attribute: str, segment: int) -> list[Dim]:
        given = mixed_operands(op, attribute, segment)
        return [entry if isinstance(entry, int) else Size.of(self.index(entry)) for entry in given]

    def _producer(self, value: ir.Value) -> ir.Operation | None:
        self._budget -= 1
        return producer(value) if self._budget >= 0 else None

    def _result_dim(self, op: ir.Operation, result: ir.Value, dim: int) -> Dim | None:
        operands, shape = list(op.operands), result.type.shape
        if op.name.startswith("linalg.") and len(op.regions):
            return self.dim(operands[result.result_number - len(op.results)], dim)
        if op.name.startswith(_ELEMENTWISE) and isinstance(operands[-1].type, ir.RankedTensorType):
            return self.dim(operands[-1], dim)
        match op.name:
            case "tensor.empty":
                return self.index(operands[shape[:dim].count(DYNAMIC)])
            case "tensor.insert_slice" | "tensor.scatter":
                return self.dim(operands[1], dim)
            case "tensor.extract_slice":
                sizes = [size for size in self.mixed_list(op, "static_sizes", 2) if isinstance(size, Size)]
                return sizes[shape[:dim].count(DYNAMIC)]
            case "tensor.pad":
                low, high = self.mixed_list(op, "static_low", 1), self.mixed_list(op, "static_high", 2)
                return self.dim(operands[0], dim) + low[dim] + high[dim]
            case "tensor.concat" if dim == op.attributes["dim"].value:
                return sum(self.dim(part, dim) for part in operands)
            case "tensor.concat":
                return self.dim(operands[0], dim)
            case "tensor.collapse_shape":
                return math.prod(self.dim(operands[0], fine) for fine in reassociation(op)[dim])
            case "tensor.expand_shape":
                return self._expanded_dim(op, dim)
            case "tensor.reshape" if sizes_op := producer(operands[1], "tensor.from_elements"):
                size = sizes_op.operands[dim]
                return self.index(size) if isinstance(size.type, ir.IndexType) else None
        return None

    def _expanded_dim(self, op: ir.Operation, dim: int) -> Dim:
        """The only `?` of a group is whatever the others leave."""
        coarse, group = next((at, group) for at, group in enumerate(reassociation(op)) if dim in group)
        others = [op.result.type.shape[other] for other in group if other != dim]
        if DYNAMIC in others or 0 in others:
            return self.mixed_list(op, "static_output_shape", 1)[dim]
        return divided_evenly(self.dim(op.operands[0], coarse), math.prod(others))


def _symbol(value: ir.Value, dim: int | None = None) -> Dim:
    return _ValueSymbol(-1, "?", -_LARGEST_INDEX - 1 if dim is None else 0, _LARGEST_INDEX, value, dim).size


def _constant(value: ir.Value) -> int | None:
    op = producer(value, "arith.constant")
    return None if op is None else int(op.attributes["value"].value)


def _index(number: int) -> ir.Value:
    attribute = ir.IntegerAttr.get(ir.IndexType.get(), number)
    return ir.Operation.create("arith.constant", [attribute.type], [], {"value": attribute}).result


def _index_op(name: str, *operands: ir.Value) -> ir.Value:
    return ir.Operation.create(name, [ir.IndexType.get()], list(operands)).result
