"""The sizes that a type gives as `?`, as polynomials: equal sizes compare equal, however they are spelled."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import NamedTuple, TypeAlias

from torch_mlir import ir

from pipeline_ir.traversal import producer

DYNAMIC = ir.ShapedType.get_dynamic_size()
# How many ops one question may look through, which keeps every pass linear in the size of the graph.
_HORIZON = 48
_ELEMENTWISE = ("quant.", "arith.", "math.", "tensor.cast", "tensor.bitcast")


class _Dim(NamedTuple):
    tensor: ir.Value
    dim: int


# A product of unknowns, each a dimension or a value of type index.
_Monomial: TypeAlias = tuple["_Dim | ir.Value", ...]


@dataclass(frozen=True, eq=False)
class DynamicSize:
    """A whole number that is known only at run time. Arithmetic on one gives another, as it does for `?`."""

    terms: Mapping[_Monomial, Fraction]

    @classmethod
    def of(cls, size: AnyDim) -> DynamicSize:
        return size if isinstance(size, DynamicSize) else cls._summed([((), Fraction(size))])

    @classmethod
    def _summed(cls, terms: Iterable[tuple[_Monomial, Fraction]]) -> DynamicSize:
        total: dict[_Monomial, Fraction] = {}
        for monomial, factor in terms:
            total[monomial] = total.get(monomial, Fraction()) + factor
        return cls({monomial: factor for monomial, factor in total.items() if factor})

    def __add__(self, other: AnyDim) -> DynamicSize:
        return self._summed([*self.terms.items(), *DynamicSize.of(other).terms.items()])

    def __mul__(self, other: AnyDim) -> DynamicSize:
        others = DynamicSize.of(other).terms.items()
        return self._summed((a + b, x * y) for a, x in self.terms.items() for b, y in others)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: AnyDim) -> DynamicSize:
        return self + -1 * other

    def __rsub__(self, other: AnyDim) -> DynamicSize:
        return -1 * self + other

    def __floordiv__(self, divisor: int) -> DynamicSize:
        """Only for a divisor that is known to leave no remainder."""
        return DynamicSize({monomial: factor / divisor for monomial, factor in self.terms.items()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | DynamicSize) and not (self - other).terms

    @property
    def simplified(self) -> AnyDim:
        """An `int` where it is a constant after all."""
        return self if any(self.terms) else int(self.terms.get((), 0))

    def build(self) -> ir.Value:
        """The number as an `index`, at the insertion point."""
        divisor = math.lcm(*(factor.denominator for factor in self.terms.values()))
        products = [_build_term(monomial, int(factor * divisor)) for monomial, factor in self.terms.items()]
        total = reduce(lambda a, b: _index_op("arith.addi", a, b), products or [_index(0)])
        return total if divisor == 1 else _index_op("arith.divui", total, _index(divisor))


AnyDim: TypeAlias = int | DynamicSize


def at_most(first: AnyDim, second: AnyDim) -> bool:
    """Whether that holds for all inputs. Only a dimension is known not to be negative."""
    if isinstance(difference := second - first, int):
        return difference >= 0
    terms = difference.terms.items()
    return all(factor > 0 and all(isinstance(each, _Dim) for each in monomial) for monomial, factor in terms)


def product(sizes: Iterable[AnyDim]) -> AnyDim:
    total: AnyDim = 1
    for each in sizes:
        total = total * each
    return total


def sizes_of(tensor: ir.Value) -> list[AnyDim]:
    """A tensor's shape, with a `DynamicSize` for each `?`. That names the tensor only as a last resort."""
    shape = tensor.type.shape
    return [_Reader().dim(tensor, dim) for dim in range(len(shape))] if DYNAMIC in shape else shape


def mixed_list(op: ir.Operation, attribute: str, segment: int) -> list[AnyDim]:
    """A list of which an attribute holds the constants, and one segment of the operands the rest."""
    return _Reader().mixed_list(op, attribute, segment)


def type_shape(sizes: Iterable[AnyDim]) -> list[int]:
    return [DYNAMIC if isinstance(each, DynamicSize) else each for each in sizes]


def build_dynamic(sizes: Iterable[AnyDim]) -> list[ir.Value]:
    """The operands that go with `type_shape`."""
    return [each.build() for each in sizes if isinstance(each, DynamicSize)]


def collapsed(sizes: Sequence[AnyDim], reshape: ir.Operation) -> list[AnyDim]:
    """The sizes on the coarse side of a collapse or an expansion, given those on its fine side."""
    return [product(sizes[dim] for dim in group) for group in reassociation(reshape)]


def reassociation(reshape: ir.Operation) -> list[list[int]]:
    return [[each.value for each in group] for group in reshape.attributes["reassociation"]]


def size_before(op: ir.Operation, query: ir.Operation) -> DynamicSize | None:
    """What a `tensor.dim` of an op's result gives, in terms of what comes before the op."""
    tensor, dim = query.operands[0], _constant(query.operands[1])
    if dim is None or not isinstance(tensor.type, ir.RankedTensorType) or not 0 <= dim < tensor.type.rank:
        return None
    size = DynamicSize.of(_Reader().dim(tensor, dim))
    unknowns = (each for monomial in size.terms for each in monomial if isinstance(each, _Dim))
    return None if any(each.tensor in list(op.results) for each in unknowns) else size


class _Reader:
    def __init__(self) -> None:
        self._budget = _HORIZON

    def dim(self, tensor: ir.Value, dim: int) -> AnyDim:
        if (size := tensor.type.shape[dim]) != DYNAMIC:
            return int(size)
        op = self._producer(tensor)
        found = None if op is None else self._result_dim(op, tensor, dim)
        return _unknown(_Dim(tensor, dim)) if found is None else DynamicSize.of(found)

    def index(self, value: ir.Value) -> DynamicSize:
        if (number := _constant(value)) is not None:
            return DynamicSize.of(number)
        op = self._producer(value)
        if op is not None and op.name == "tensor.dim" and (dim := _constant(op.operands[1])) is not None:
            tensor = op.operands[0]
            if isinstance(tensor.type, ir.RankedTensorType) and 0 <= dim < tensor.type.rank:
                return DynamicSize.of(self.dim(tensor, dim))
        if op is not None and op.name in ("arith.addi", "arith.subi", "arith.muli"):
            a, b = map(self.index, op.operands)
            return a + b if op.name == "arith.addi" else a - b if op.name == "arith.subi" else a * b
        if op is not None and op.name == "affine.apply":
            indexing = op.attributes["map"].value
            found = _affine(indexing.results[0], list(map(self.index, op.operands)), indexing.n_dims)
            return _unknown(value) if found is None else found
        return _unknown(value)

    def mixed_list(self, op: ir.Operation, attribute: str, segment: int) -> list[AnyDim]:
        numbers = list(op.attributes[attribute])
        if DYNAMIC not in numbers:
            return numbers
        lengths = [1] if op.name == "tensor.expand_shape" else op.attributes["operandSegmentSizes"]
        operands = iter(list(op.operands)[sum(list(lengths)[:segment]) :])
        return [self.index(next(operands)) if each == DYNAMIC else each for each in numbers]

    def _producer(self, value: ir.Value) -> ir.Operation | None:
        self._budget -= 1
        return producer(value) if self._budget >= 0 else None

    def _result_dim(self, op: ir.Operation, result: ir.Value, dim: int) -> AnyDim | None:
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
                sizes = [
                    each for each in self.mixed_list(op, "static_sizes", 2) if isinstance(each, DynamicSize)
                ]
                return sizes[shape[:dim].count(DYNAMIC)]
            case "tensor.pad":
                low, high = self.mixed_list(op, "static_low", 1), self.mixed_list(op, "static_high", 2)
                return self.dim(operands[0], dim) + low[dim] + high[dim]
            case "tensor.concat" if dim == op.attributes["dim"].value:
                return sum(self.dim(each, dim) for each in operands)
            case "tensor.concat":
                return self.dim(operands[0], dim)
            case "tensor.collapse_shape":
                return product(self.dim(operands[0], each) for each in reassociation(op)[dim])
            case "tensor.expand_shape":
                return self._expanded_dim(op, dim)
            case "tensor.reshape" if sizes_op := producer(operands[1], "tensor.from_elements"):
                size = sizes_op.operands[dim]
                return self.index(size) if isinstance(size.type, ir.IndexType) else None
        return None

    def _expanded_dim(self, op: ir.Operation, dim: int) -> AnyDim:
        """The only `?` of a group is whatever the others leave."""
        coarse, group = next((at, group) for at, group in enumerate(reassociation(op)) if dim in group)
        others = [op.result.type.shape[each] for each in group if each != dim]
        if DYNAMIC in others or 0 in others:
            return self.mixed_list(op, "static_output_shape", 1)[dim]
        return self.dim(op.operands[0], coarse) // math.prod(others)


def _affine(expression: ir.AffineExpr, operands: list[DynamicSize], dims: int) -> DynamicSize | None:
    if isinstance(expression, ir.AffineConstantExpr):
        return DynamicSize.of(expression.value)
    if isinstance(expression, ir.AffineDimExpr | ir.AffineSymbolExpr):
        return operands[expression.position + dims * isinstance(expression, ir.AffineSymbolExpr)]
    left, right = _affine(expression.lhs, operands, dims), _affine(expression.rhs, operands, dims)
    if left is None or right is None or not isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr):
        return None
    return left + right if isinstance(expression, ir.AffineAddExpr) else left * right


def _unknown(unknown: _Dim | ir.Value) -> DynamicSize:
    return DynamicSize({(unknown,): Fraction(1)})


def _constant(value: ir.Value) -> int | None:
    op = producer(value, "arith.constant")
    return None if op is None else int(op.attributes["value"].value)


def _build_term(monomial: _Monomial, factor: int) -> ir.Value:
    values = [
        _index_op("tensor.dim", each.tensor, _index(each.dim)) if isinstance(each, _Dim) else each
        for each in monomial
    ]
    if factor != 1 or not values:
        values.append(_index(factor))
    return reduce(lambda a, b: _index_op("arith.muli", a, b), values)


def _index(number: int) -> ir.Value:
    attribute = ir.IntegerAttr.get(ir.IndexType.get(), number)
    return ir.Operation.create("arith.constant", [attribute.type], [], {"value": attribute}).result


def _index_op(name: str, *operands: ir.Value) -> ir.Value:
    return ir.Operation.create(name, [ir.IndexType.get()], list(operands)).result
