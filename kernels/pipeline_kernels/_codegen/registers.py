"""The values of a kernel, with Python's operators on them, and the builder that those operators call.

Equal pure ops are built once, and each is hoisted out of the loops that it does not depend on. So a kernel
states what each step needs, and pays for it once.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from pipeline_ir.predicates import comparison

# A register's MLIR type. Nearly all are "i1", "i32" or "f32".
Kind = str
OpsByName = defaultdict[str, list[ir.Operation]]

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
    # How codes become floats. `codes.py` has the ways.
    unpacking: str
    # The optional features that the code may rely on.
    features: frozenset[str]


@dataclass(eq=False)
class Scope:
    """A block being filled. No pure op is hoisted past `floor`, the depth of the nearest branch."""

    at: ir.InsertionPoint
    depth: int
    floor: int
    is_open: bool = True


class BitField(NamedTuple):
    word: Reg
    shift: int
    bits: int
    signed: bool = True

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @property
    def bias(self) -> int:
        """What makes its least value zero."""
        return self.signed << self.bits - 1


@dataclass(eq=False, slots=True)
class Reg:
    """A value of one invocation. Float operators round after each step, and no driver may merge them."""

    builder: RegisterBuilder
    value: ir.Value
    kind: Kind
    scope: Scope
    constant: float | None = None
    # For an integer or an f16 that was unpacked from a word: where it lay. Packing it again is then free.
    field: BitField | None = None
    # For the result of an op on two integers: its name and its operands.
    origin: tuple[str, Reg, Reg] | None = None

    def made_by(self, name: str) -> tuple[Reg, int] | None:
        """The operands, if this is the result of that op on a register and a constant."""
        if self.origin is None or self.origin[0] != name or self.origin[2].constant is None:
            return None
        return self.origin[1], int(self.origin[2].constant)

    def _binary(self, on_integers: str, on_floats: str, other: Reg | float) -> Reg:
        if self.kind == "f32":
            return self.builder.pure(on_floats, "f32", self, other, no_contraction=ir.UnitAttr.get())
        return self.builder.apply(on_integers, self, other)

    def __add__(self, other: Reg | float) -> Reg:
        return self._binary("arith.addi", "spirv.FAdd", other)

    def __sub__(self, other: Reg | float) -> Reg:
        return self._binary("arith.subi", "spirv.FSub", other)

    def __mul__(self, other: Reg | float) -> Reg:
        return self._binary("arith.muli", "spirv.FMul", other)

    def __truediv__(self, other: Reg | float) -> Reg:
        return self._binary("arith.divsi", "spirv.FDiv", other)

    def __rsub__(self, other: float) -> Reg:
        return self.builder.constant(other, self.kind) - self

    def __rtruediv__(self, other: float) -> Reg:
        return self.builder.constant(other, self.kind) / self

    def __neg__(self) -> Reg:
        return self.builder.apply("arith.negf", self) if self.kind == "f32" else 0 - self

    def __abs__(self) -> Reg:
        return self.builder.apply("math.absf" if self.kind == "f32" else "math.absi", self)

    def __and__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.andi", self, other)

    def __or__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.ori", self, other)

    def __xor__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.xori", self, other)

    def __invert__(self) -> Reg:
        return self ^ -1

    def __lshift__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.shli", self, other)

    def __rshift__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.shrsi", self, other)

    def __lt__(self, other: Reg | float) -> Reg:
        return self.compare("olt" if self.kind == "f32" else "slt", other)

    def __gt__(self, other: Reg | float) -> Reg:
        return self.compare("ogt" if self.kind == "f32" else "sgt", other)

    def __ge__(self, other: Reg | float) -> Reg:
        return self.compare("oge" if self.kind == "f32" else "sge", other)

    def equals(self, other: Reg | float) -> Reg:
        return self.compare("oeq" if self.kind == "f32" else "eq", other)

    def is_nan(self) -> Reg:
        return self.builder.pure("math.isnan", "i1", self)

    def shift_in_zeros(self, by: Reg | int) -> Reg:
        return self.builder.apply("arith.shrui", self, by)

    def compare(self, predicate: str, other: Reg | float) -> Reg:
        name, number = comparison(predicate, self.kind)
        return self.builder.pure(name, "i1", self, other, predicate=number)

    def select(self, chosen: Reg | float, otherwise: Reg | float) -> Reg:
        """`chosen if self else otherwise`. Two plain numbers give a float if the first is one."""
        kinds = [side.kind for side in (chosen, otherwise) if isinstance(side, Reg)]
        kind = kinds[0] if kinds else "f32" if isinstance(chosen, float) else "i32"
        yes, no = (self.builder.register(side, kind) for side in (chosen, otherwise))
        if self.constant is not None or yes is no:
            return yes if self.constant else no
        return self.builder.pure("arith.select", kind, self, yes, no)

    def bitcast(self, kind: Kind) -> Reg:
        return self if kind == self.kind else self.builder.pure("arith.bitcast", kind, self)


class RegisterBuilder:
    """Builds constants, ops, branches and loops on registers."""

    def __init__(self, block: ir.Block, style: Style) -> None:
        self._scopes = [Scope(ir.InsertionPoint(block), 0, 0)]
        self.style = style
        # Constants and pure ops by their operands, so that each is built once.
        self._shared: dict[object, Reg] = {}
        self.type: Callable[[Kind], ir.Type] = functools.cache(ir.Type.parse)
        self._kind: Callable[[ir.Type], Kind] = functools.cache(str)
        # Its ops, by name and in order. Walking a kernel to find a few takes much longer.
        self.made: OpsByName = defaultdict(list)
        # The optional features that the code relies on.
        self.features: set[str] = set()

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
            result = self.pure(name, first.kind, first, second)
            result.origin = name, first, second
            return result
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

    def all_of(self, conditions: Sequence[Reg]) -> Reg:
        return functools.reduce(operator.and_, conditions, self.constant(True, "i1"))

    def counted_loop(
        self, bounds: Sequence[Reg], carried: Sequence[Reg], body: Callable[[Reg, list[Reg]], Sequence[Reg]]
    ) -> list[Reg]:
        """`bounds` are the start, the end and the step."""
        kinds = [register.kind for register in carried]
        op = self.effect("scf.for", *bounds, *carried, results=kinds, regions=1)
        block = op.regions[0].blocks.append(*map(self.type, ["i32", *kinds]))
        with self._inside(op, block, is_branch=False) as scope:
            counter, *values = (
                Reg(self, x, kind, scope) for x, kind in zip(block.arguments, ["i32", *kinds], strict=True)
            )
            self.effect("scf.yield", *body(counter, values))
        return self.results(op)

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


def _values(operands: Sequence[Reg | ir.Value]) -> list[ir.Value]:
    return [operand.value if isinstance(operand, Reg) else operand for operand in operands]
