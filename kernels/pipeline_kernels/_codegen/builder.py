"""Builds one kernel's body from 32-bit registers, loops and branches.

Pure ops are shared, and rise out of the loops that they do not depend on. So a kernel simply states what each
step needs, and pays for it once.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline_ir.traversal import producer
from pipeline_kernels._analysis.index import ZERO, Atom, Index, fits_bits, variable
from pipeline_kernels._codegen.registers import Kind, Reg, Scope

Made = defaultdict[str, list[ir.Operation]]

_WIDE_TEAM, _FEW_STEPS = 256, 8
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.shli": lambda value, by: value << (by & 31),
    "arith.shrsi": lambda value, by: value >> (by & 31),
}
_RIGHT_IDENTITIES = dict.fromkeys([*_FOLDS, "arith.shrui"], 0) | {"arith.muli": 1, "arith.andi": -1}


@dataclass(frozen=True)
class Style:
    """Choices among ways to compute the same thing."""

    narrows_indices: bool
    avoids_conversions: bool
    # The optional features that the code may rely on.
    features: frozenset[str]


LoopBody = Callable[[Index, list[Reg]], Sequence[Reg]]


class Builder:
    """Fills the body of one `gpu.func`."""

    def __init__(self, block: ir.Block, style: Style) -> None:
        self._scopes = [Scope(ir.InsertionPoint(block), 0, 0)]
        self.style = style
        self._shared: dict[object, Reg] = {}
        self.type: Callable[[Kind], ir.Type] = functools.cache(ir.Type.parse)
        self._kind: Callable[[ir.Type], Kind] = functools.cache(str)
        # Its ops, by name and in order. Walking a kernel to find a few takes much longer.
        self.made: Made = defaultdict(list)
        self._variables: dict[Reg, int] = {}
        # The optional features that the code relies on.
        self.features: set[str] = set()
        # How many steps one invocation's loops of known length take in all, and how often this place runs.
        self.loop_steps, self._repeats = 0, 1

    @property
    def is_in_loop(self) -> bool:
        return any(scope.floor < scope.depth for scope in self._scopes)

    def use(self, feature: str) -> bool:
        """Relies on an optional feature, if the target has it."""
        self.features |= self.style.features & {feature}
        return feature in self.features

    @property
    def scope(self) -> Scope:
        return self._scopes[-1]

    def integer_attribute(self, value: int, kind: Kind = "i64") -> ir.Attribute:
        return ir.IntegerAttr.get(self.type(kind), value)

    def constant(self, value: float, kind: Kind = "i32") -> Reg:
        if value and (known := self._shared.get((kind, value))):
            return known
        if kind.startswith("f"):
            with np.errstate(over="ignore"):
                value = float(np.float32(value))
        else:
            half = {"i1": 1, "i16": 1 << 15, "i64": 1 << 63}.get(kind, 1 << 31)
            value = (int(value) + half) % (2 * half) - half
        # The two zeros are equal as numbers, and a NaN is not even equal to itself.
        key = (kind, value if value == value != 0 else repr(value))
        if key not in self._shared:
            is_float = isinstance(value, float)
            number = (
                ir.FloatAttr.get(self.type(kind), value)
                if is_float
                else self.integer_attribute(int(value), kind)
            )
            self._shared[key] = self._create("arith.constant", kind, [], {"value": number}, self._scopes[0])
            self._shared[key].constant = value
        return self._shared[key]

    def register(self, value: Reg | float, kind: Kind) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value, kind)

    def apply(self, name: str, first: Reg, *others: Reg | float) -> Reg:
        """A pure op whose operands and result have one type."""
        if name in _RIGHT_IDENTITIES:
            second = self.register(others[0], first.kind)
            if name == "arith.andi" and first.constant == -1:
                return second
            if second.constant == _RIGHT_IDENTITIES[name]:
                return first
            if name in _FOLDS and first.constant is not None and second.constant is not None:
                return self.constant(_FOLDS[name](int(first.constant), int(second.constant)), first.kind)
            return self.pure(name, first.kind, first, second)
        return self.pure(name, first.kind, first, *others)

    def pure(
        self, name: str, kind: Kind, first: Reg | ir.Value, *others: Reg | float, **attributes: ir.Attribute
    ) -> Reg:
        """An op with no effect. Plain numbers take the type of the first operand."""
        # Nearly every op of a kernel passes through here, so this is one plain loop.
        depth = self._scopes[-1].floor
        if isinstance(first, Reg):
            like, values, depth = first.kind, [first.value], max(depth, first.scope.depth)
        else:
            like, values = "i32", [first]
        parts: list[object] = [name, kind, first]
        for other in others:
            operand = other if isinstance(other, Reg) else self.constant(other, like)
            parts.append(operand)
            values.append(operand.value)
            if operand.scope.depth > depth:
                depth = operand.scope.depth
        key = (*parts, *attributes.values()) if attributes else tuple(parts)
        known = self._shared.get(key)
        if known is None or not known.scope.is_open:
            known = self._shared[key] = self._create(name, kind, values, attributes, self._scopes[depth])
        return known

    def emit(self, name: str, kind: Kind, *operands: Reg | ir.Value, **attributes: ir.Attribute) -> Reg:
        """An op that must run exactly here."""
        return self._create(name, kind, _values(operands), attributes, self._scopes[-1])

    def effect(
        self,
        name: str,
        *operands: Reg | ir.Value,
        results: Sequence[Kind] = (),
        regions: int = 0,
        **attributes: ir.Attribute,
    ) -> ir.Operation:
        """An op that must run exactly here, with any number of results."""
        types, values = [self.type(kind) for kind in results], _values(operands)
        op = ir.Operation.create(name, types, values, attributes, regions=regions, ip=self._scopes[-1].at)
        self.made[name].append(op)
        return op

    def results(self, op: ir.Operation) -> list[Reg]:
        return [Reg(self, result, self._kind(result.type), self._scopes[-1]) for result in op.results]

    def bind(self, value: Reg, size: int) -> Index:
        """A register, known to be in `range(size)`, as an index."""
        index = variable(f"v{self._variables.setdefault(value, len(self._variables))}", size)
        if index.atom:
            self._shared[index.atom, "i32"] = value
        return index

    def index(self, index: Index) -> Reg:
        """Computes an index, in 16 bits as far as its range allows where the configuration asks for that."""
        return self._sum(index, "i32")

    def below(self, index: Index, limit: int) -> Reg:
        if index.high < limit or index.low >= limit:
            return self.constant(index.high < limit, "i1")
        return self.index(index) < limit

    def within(self, index: Index, size: int) -> Reg:
        if index.low >= 0 or index.high < 0:
            return self.below(index, size) if index.low >= 0 else self.constant(False, "i1")
        return self.index(index).compare("ult", size)

    def all_of(self, conditions: Sequence[Reg]) -> Reg:
        return functools.reduce(operator.and_, conditions, self.constant(True, "i1"))

    def loop(
        self, count: int, carried: Sequence[Reg], body: LoopBody, lane: Index = ZERO, limit: Reg | None = None
    ) -> list[Reg]:
        """Runs `body` for each index in `range(count)`, stopping early at `limit`.

        Invocations that differ in `lane` share the indices out among themselves.
        """
        lanes = lane.high + 1
        if limit is None and count in (0, lanes):
            return list(body(lane, list(carried)) if count else carried)
        with self._repeating(-(-count // lanes)):
            return self._shared_loop(count, carried, body, lane, limit)

    @contextmanager
    def _repeating(self, times: int) -> Iterator[None]:
        outer, self._repeats = self._repeats, self._repeats * times
        self.loop_steps += self._repeats
        yield
        self._repeats = outer

    def _shared_loop(
        self, count: int, carried: Sequence[Reg], body: LoopBody, lane: Index, limit: Reg | None
    ) -> list[Reg]:
        lanes = lane.high + 1
        # A driver unrolls a loop whose count it knows. For a very long row, that runs out of registers.
        if limit is None and count % lanes == 0 and (lanes < _WIDE_TEAM or count <= lanes * _FEW_STEPS):
            steps = count // lanes
            bounds = (self.constant(0), self.constant(steps), self.constant(1))
            return self.counted_loop(
                bounds, carried, lambda i, x: body(self.bind(i, steps) * lanes + lane, x)
            )
        bounds = (self.index(lane), limit or self.constant(count), self.constant(lanes))
        return self.counted_loop(bounds, carried, lambda i, x: body(self.bind(i, count), x))

    def counted_loop(
        self, bounds: Sequence[Reg], carried: Sequence[Reg], body: Callable[[Reg, list[Reg]], Sequence[Reg]]
    ) -> list[Reg]:
        """`bounds` are the start, the end and the step."""
        kinds = [each.kind for each in carried]
        op = self.effect("scf.for", *bounds, *carried, results=kinds, regions=1)
        block = op.regions[0].blocks.append(*map(self.type, ["i32", *kinds]))
        with self._inside(op, block, is_branch=False) as scope:
            counter, *values = (
                Reg(self, x, kind, scope) for x, kind in zip(block.arguments, ["i32", *kinds], strict=True)
            )
            self.effect("scf.yield", *body(counter, values))
        return self.results(op)

    @contextmanager
    def loading_first(self) -> Iterator[None]:
        """Of what is built inside, the loads from buffers go first, to be under way during the rest."""
        block = self._scopes[-1].at.block
        before = len(block.operations)
        yield
        later = dict.fromkeys(op.operation for op in list(block.operations)[before:])
        pure = {each.value for each in self._shared.values()}
        movable: set[ir.Operation | None] = set()
        for op in later:
            sources = {producer(each) for each in op.operands}
            if (
                len(op.results)
                and op.results[0] in pure
                and movable.issuperset(x for x in sources if x in later)
            ):
                movable.add(op)
        needed = {op for op in movable if op and op.name == "memref.load"}
        for op in reversed(later):
            if op in needed:
                needed.update(filter(None, map(producer, op.operands)))
        first = next(op for op in later if op not in needed)
        for op in itertools.dropwhile(lambda op: op != first, later):
            if op in needed:
                op.move_before(first)

    def retry(self, state: Reg, attempt: Callable[[Reg], tuple[Reg, Reg]]) -> None:
        """Runs `attempt`, which gives whether it failed and the next state, until it succeeds."""
        op = self.effect("scf.while", state, results=[state.kind], regions=2)
        first, again = (region.blocks.append(self.type(state.kind)) for region in op.regions)
        with self._inside(op, first, is_branch=True) as scope:
            self.effect("scf.condition", *attempt(Reg(self, first.arguments[0], state.kind, scope)))
        ir.Operation.create("scf.yield", operands=list(again.arguments), ip=ir.InsertionPoint(again))

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        if condition.constant:
            yield
            return
        op = self.effect("scf.if", condition, regions=2)
        with self._inside(op, op.regions[0].blocks.append(), is_branch=True):
            yield
            self.effect("scf.yield")

    def branch(
        self,
        condition: Reg,
        kinds: Sequence[Kind],
        then: Callable[[], Sequence[Reg]],
        otherwise: Callable[[], Sequence[Reg]],
    ) -> list[Reg]:
        """Computes only the side that is taken."""
        if condition.constant is not None:
            return list(then() if condition.constant else otherwise())
        op = self.effect("scf.if", condition, results=kinds, regions=2)
        for region, side in zip(op.regions, (then, otherwise), strict=True):
            with self._inside(op, region.blocks.append(), is_branch=True):
                self.effect("scf.yield", *side())
        return self.results(op)

    @contextmanager
    def _inside(self, op: ir.Operation, block: ir.Block, *, is_branch: bool) -> Iterator[Scope]:
        outer, depth = self._scopes[-1], len(self._scopes)
        resume, outer.at = outer.at, ir.InsertionPoint(op)
        self._scopes.append(Scope(ir.InsertionPoint(block), depth, depth if is_branch else outer.floor))
        yield self._scopes[-1]
        self._scopes.pop().is_open = False
        outer.at = resume

    def _create(
        self, name: str, kind: Kind, values: list[ir.Value], attributes: dict[str, ir.Attribute], scope: Scope
    ) -> Reg:
        op = ir.Operation.create(name, [self.type(kind)], values, attributes or None, ip=scope.at)
        self.made[name].append(op)
        return Reg(self, op.result, kind, scope)

    def _sum(self, index: Index, kind: Kind) -> Reg:
        if kind == "i32" and self.style.narrows_indices and index.terms and fits_bits(index, 16):
            self.features.add("int16")
            return self.pure("arith.extsi", "i32", self._sum(index, "i16"))
        # Outer terms first, so that their partial sums leave the loops.
        terms = sorted((self._atom(atom, kind) * n for atom, n in index.terms), key=lambda x: x.scope.depth)
        return sum(terms[1:], terms[0]) + index.constant if terms else self.constant(index.constant, kind)

    def _atom(self, atom: Atom, kind: Kind) -> Reg:
        if atom.kind == "variable":
            value = self._shared[atom, "i32"]
            return value if kind == "i32" else self.pure("arith.trunci", kind, value)
        inner, divisor = self._sum(atom.of, kind), atom.divisor
        if atom.kind == "clamp":
            inner = self.apply("arith.maxsi", inner, atom.low) if atom.of.low < atom.low else inner
            return self.apply("arith.minsi", inner, atom.high) if atom.of.high > atom.high else inner
        if divisor & (divisor - 1) == 0:
            return inner >> divisor.bit_length() - 1 if atom.kind == "quotient" else inner & divisor - 1
        lift = max(0, -(atom.of.low // divisor))
        if atom.kind == "quotient":
            return self.apply("arith.divui", inner + lift * divisor, divisor) - lift
        return self.apply("arith.remui", inner + lift * divisor, divisor)


def _values(operands: Sequence[Reg | ir.Value]) -> list[ir.Value]:
    return [each.value if isinstance(each, Reg) else each for each in operands]
