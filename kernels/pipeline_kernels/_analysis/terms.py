"""One element of a tensor as a formula, however the ops that compute it are split, reshaped or broadcast.

Matchers use terms, so that they need not know how a front end spelled something:

    product = Term(value, (i, j)).match("arith.mulf")      the two factors of value[i, j], each a Term
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import KEPT
from pipeline_ir.constants import read_constant, read_uniform
from pipeline_ir.remembering import lazy
from pipeline_ir.tensors import extract_slice
from pipeline_ir.traversal import body_of, has_one_user, producer, returned_values
from pipeline_ir.values import is_tensor, shape_of, type_of
from pipeline_kernels._analysis.index import Atom, Index, Point, substitute, variable, variables
from pipeline_kernels._analysis.ops import VIEWS, Generic, affine_expr, apply_index, view_source

# Gives each term that is reached, or another to take in its place.
Redirect = Callable[["Term"], "Term"]

_POWERS_OF_TWO = (256, 128, 64, 32, 16, 8, 4, 2)


@dataclass(frozen=True)
class Term:
    """A tensor at a point, or a scalar in a generic's body at the given loop indices.

    A term is a cursor on the IR: it holds no copy, and looks only as far as it is asked to.
    """

    value: ir.Value
    point: Point = ()
    # Stands for this very tensor, and is not traced to what it is made from.
    is_pinned: bool = False

    @property
    def type(self) -> str:
        return type_of(self.value)

    @lazy
    def _trail(self) -> list[Term]:
        """The same number, traced back through everything that only moves it."""
        trail = [self]
        while (earlier := trail[-1]._step_back()) is not None:
            trail.append(earlier)
        return trail

    @lazy
    def element(self) -> Term | None:
        """The earliest tensor element that holds this number. None for a step inside a body."""
        return next((term for term in reversed(self._trail) if is_tensor(term.value)), None)

    @lazy
    def op(self) -> ir.Operation | None:
        """What computes this number: a scalar op, or else the tensor op that a term cannot see into."""
        return producer(self._trail[-1].value)

    @lazy
    def name(self) -> str:
        return self.op.name if self.op else "argument"

    @lazy
    def is_leaf(self) -> bool:
        return is_tensor(self._trail[-1].value) or self.op is None

    @property
    def is_sole_use(self) -> bool:
        """Whether nothing else reads the tensors that this number passes through."""
        return all(has_one_user(term.value) for term in self._trail if is_tensor(term.value))

    @lazy
    def operands(self) -> list[Term]:
        if self.is_leaf or self.op is None:
            return []
        point = self._trail[-1].point
        return [Term(value, point) for value in self.op.operands if not is_tensor(value)]

    def match(self, *names: str) -> list[Term]:
        """The operands, provided that the op has one of these names."""
        return self.operands if self.name in names else []

    @lazy
    def constant(self) -> float | None:
        """The number, where it is the same at every point."""
        array = read_uniform(self._trail[-1].value) if self.name == "arith.constant" else None
        return None if array is None else float(array)

    def same_as(self, other: Term) -> bool:
        mine, theirs = self._trail[-1], other._trail[-1]
        return mine == theirs

    def walk(self, into: Callable[[Term], bool], instead: Redirect = lambda term: term) -> Iterator[Term]:
        """This term and those under it, once each. Looks under a tensor's element only where `into` says."""
        pending, seen = [self], set()
        while pending:
            term = instead(pending.pop())
            if (end := term._trail[-1]) not in seen:
                seen.add(end)
                yield term
                if term.element is None or into(term):
                    pending += term.operands

    @lazy
    def indices(self) -> frozenset[Index]:
        """Those of the elements that it reads, and the loop indices that it computes with."""
        indices: list[Index] = []
        for term in self.walk(into=lambda _: False):
            if term.constant is None and (element := term.element):
                indices += element.point
            elif term.name == "linalg.index":
                indices.append(term._loop_index)
        return frozenset(indices)

    @lazy
    def variables(self) -> frozenset[Atom]:
        """The variables that the number may depend on."""
        return frozenset().union(*(index.variables for index in self.indices))

    def depends_on(self, *indices: Index) -> bool:
        return any(self.variables & index.variables for index in indices)

    def uses_position(self, index: Index) -> bool:
        """Whether the op that gives this element computes with the value of an index."""
        steps = (step for operand in self.operands for step in operand.walk(into=lambda _: False))
        return any(step.name == "linalg.index" and step.depends_on(index) for step in (self, *steps))

    def substitute(self, values: dict[Index, Index]) -> Term:
        return Term(self.value, substitute(self.point, values), self.is_pinned)

    def reduction(self, name: str) -> Reduction | None:
        """How this number is accumulated, with fresh variables for the reduced loops."""
        element = self._trail[-1]
        generic = Generic.producing(element.value)
        if generic is None or not isinstance(element.value, ir.OpResult):
            return None
        number = element.value.result_number
        if (combiner := generic.combiner(number)) is None:
            return None
        reduced = variables(name, generic.reduced_shape)
        start = Term(generic.operands[generic.first_output + number], element.point)
        step = Term(combiner[1], generic.loops_for(number, element.point, reduced))
        return Reduction(combiner[0].name, start, step, reduced)

    @property
    def _loop_index(self) -> Index:
        assert self.op is not None
        index: Index = self._trail[-1].point[self.op.attributes["dim"].value]
        return index

    def _step_back(self) -> Term | None:
        value = self.value
        if self.is_pinned:
            return None
        if isinstance(value, ir.BlockArgument):
            generic = Generic.of(value.owner.owner.operation)
            if generic is None:
                return None
            return Term(generic.operands[value.arg_number], generic.point_of(value.arg_number, self.point))
        op = value.owner.operation
        if op.name in VIEWS:
            return Term(op.operands[0], view_source(op, self.point))
        if op.name == "tensor.extract":
            indices = [read_constant(index) for index in list(op.operands)[1:]]
            point = tuple(Index(int(index)) for index in indices if index is not None)
            shape = shape_of(op.operands[0])
            if len(point) == len(shape) and all(
                0 <= i.constant < n for i, n in zip(point, shape, strict=True)
            ):
                return Term(op.operands[0], point)
        generic = Generic.of(op)
        if generic and generic.is_plain and not KEPT.is_on(op):
            number = value.result_number
            return Term(generic.yields[number], generic.loops_for(number, self.point))
        return None


@dataclass(frozen=True)
class Reduction:
    """`start` combined with `step` at every value of `variables`."""

    combiner: str
    start: Term
    step: Term
    variables: Point


def power_of_two_run(term: Term, step: Index) -> int:
    """How many steps in a row read the same elements, as a power of two that the indexing shows."""
    return _first_run(term.indices, step, _POWERS_OF_TWO)


def longest_run(term: Term, index: Index) -> int:
    """The same, of any length that divides the variable's range."""
    return _first_run(term.indices, index, range(index.high + 1, 1, -1))


@lru_cache(maxsize=1024)
def _first_run(indices: frozenset[Index], index: Index, lengths: Sequence[int]) -> int:
    size = index.high + 1
    for run in (length for length in lengths if size % length == 0):
        within = variable("within", run)
        split = {index: variable("start", size // run) * run + within}
        if not within.depends_on(*substitute(tuple(indices), split)):
            return run
    return 1


def pad_value(op: ir.Operation) -> Term:
    (value,) = returned_values(op)
    # A filler that depends on the position is no one number, and stands for itself.
    return Term(op.result if any(True for arg in body_of(op).arguments for _ in arg.uses) else value)


def materialize(
    terms: list[Term],
    space: Point,
    shape: tuple[int, ...],
    element: str,
    formula: Callable[..., ir.Value] = lambda x: x,
    into: Callable[[Term], bool] = lambda _: False,
    instead: Redirect = lambda term: term,
) -> ir.Value:
    """A tensor of `formula(*terms)` at each value of the variables in `space`.

    It reads the tensors that the terms name, and computes again those for which `into` holds.
    """

    def is_input(term: Term) -> bool:
        return term.constant is None and term.element is not None and (term.is_leaf or not into(term))

    reached = (inner for term in terms for inner in term.walk(into, instead))
    inputs = list(dict.fromkeys(term.element for term in reached if term.element and is_input(term)))
    maps = [[affine_expr(index, space) for index in source.point] for source in inputs]

    def body(*arguments: ir.Value) -> ir.Value:
        return formula(*recompute(terms, space, dict(zip(inputs, arguments, strict=False)), instead))

    operands = [_trim(source.value, exprs, shape) for source, exprs in zip(inputs, maps, strict=True)]
    return build.generic(operands, [build.empty(shape, element)], [*maps, range(len(shape))], body)[0]


def as_tensor(
    term: Term,
    space: Point,
    into: Callable[[Term], bool] = lambda _: False,
    instead: Redirect = lambda term: term,
) -> ir.Value:
    """`materialize` of one term, at all values of the variables."""
    shape = tuple(index.high + 1 for index in space)
    return materialize([term], space, shape, term.type, into=into, instead=instead)


def replacing_elements(others: Mapping[Term, Term]) -> Redirect:
    return lambda term: others.get(term.element or term, term)


def recompute(
    terms: list[Term], space: Point, given: dict[Term, ir.Value], instead: Redirect = lambda term: term
) -> list[ir.Value]:
    """Builds the terms' ops again in a body, down to the elements that are `given`."""
    built: dict[Term, ir.Value] = {}

    def rebuild(term: Term) -> ir.Value:
        term = instead(term)
        if term.element and term.element in given:
            return given[term.element]
        if term._trail[-1] not in built:
            built[term._trail[-1]] = _clone(term, space, [rebuild(operand) for operand in term.operands])
        return built[term._trail[-1]]

    return list(map(rebuild, terms))


def _clone(term: Term, space: Point, operands: list[ir.Value]) -> ir.Value:
    assert term.op is not None
    if term.name == "arith.constant":
        value = term.op.attributes["value"]
        if is_tensor(term.op.result) and (array := read_constant(term.op.result)) is not None:
            return build.scalar(array.flat[0].item(), term.type)
        return build.create(term.name, term.op.result.type, attributes={"value": value})
    if term.name == "linalg.index":
        return apply_index(term._loop_index, space)
    tensors = [value for value in term.op.operands if is_tensor(value)]
    return build.create(term.name, term.op.result.type, tensors + operands, build.attributes_of(term.op))


def _trim(tensor: ir.Value, exprs: list[ir.AffineExpr], extents: tuple[int, ...]) -> ir.Value:
    """linalg wants a dimension that one loop indexes to be exactly as long as the loop."""
    shape = shape_of(tensor)
    sizes = tuple(
        extents[expr.position] if isinstance(expr, ir.AffineDimExpr) else size
        for expr, size in zip(exprs, shape, strict=True)
    )
    return tensor if sizes == shape else extract_slice(tensor, [0] * len(shape), sizes)
