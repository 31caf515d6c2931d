"""Adds symbolic indices to the builder of registers: computing them, and looping over them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torch_mlir import ir

from pipeline_ir.traversal import producer
from pipeline_kernels._analysis.index import ZERO, Atom, Index, fits_bits, variable
from pipeline_kernels._codegen.registers import Kind, Reg, RegisterBuilder, Style

_WIDE_TEAM, _FEW_STEPS = 256, 8


LoopBody = Callable[[Index, list[Reg]], Sequence[Reg]]


class KernelBuilder(RegisterBuilder):
    """Fills the body of one `gpu.func`."""

    def __init__(self, block: ir.Block, style: Style) -> None:
        super().__init__(block, style)
        self._variables: dict[Reg, int] = {}
        # How many iterations one invocation's loops of known length take in all.
        self.loop_steps = 0
        # How many times the code that is being built will run.
        self._repeats = 1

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

    def loop(
        self,
        count: int,
        carried: Sequence[Reg],
        body: LoopBody,
        lane: Index = ZERO,
        limit: Reg | None = None,
        start: Reg | None = None,
    ) -> list[Reg]:
        """Runs `body` for each index in `range(count)`, from `start` on, and stopping early at `limit`.

        Invocations that differ in `lane` share the indices out among themselves.
        """
        lanes = lane.high + 1
        if limit is None and start is None and count in (0, lanes):
            return list(body(lane, list(carried)) if count else carried)
        with self._repeating(-(-count // lanes)):
            return self._shared_loop(count, carried, body, lane, limit, start)

    @contextmanager
    def each_of(self, count: int, limit: Reg | None = None) -> Iterator[Index]:
        """`loop`, where nothing is carried."""
        if count == 1 and limit is None:
            yield ZERO
            return
        bounds = (self.constant(0), limit or self.constant(count), self.constant(1))
        op = self.effect("scf.for", *bounds, regions=1)
        block = op.regions[0].blocks.append(self.type("i32"))
        with self._repeating(count), self._inside(op, block, is_branch=False) as scope:
            yield self.bind(Reg(self, block.arguments[0], "i32", scope), count)
            self.effect("scf.yield")

    @contextmanager
    def keeping_loops(self) -> Iterator[None]:
        """Asks drivers not to unroll the loops built inside, which would fill the registers with loads."""
        before = len(self.made["scf.for"])
        yield
        for loop in self.made["scf.for"][before:]:
            loop.attributes["spirv.loop_control"] = ir.Attribute.parse("#spirv.loop_control<DontUnroll>")

    @contextmanager
    def without_hoisting(self) -> Iterator[None]:
        """Leaves the ops built inside in the loop at hand. That repeats them, but spares registers."""
        scope, floor = self.scope, self.scope.floor
        scope.floor = scope.depth
        yield
        scope.floor = floor

    @contextmanager
    def _repeating(self, times: int) -> Iterator[None]:
        outer, self._repeats = self._repeats, self._repeats * times
        self.loop_steps += self._repeats
        yield
        self._repeats = outer

    def _shared_loop(
        self,
        count: int,
        carried: Sequence[Reg],
        body: LoopBody,
        lane: Index,
        limit: Reg | None,
        start: Reg | None,
    ) -> list[Reg]:
        lanes = lane.high + 1
        is_whole = limit is None and start is None
        # A driver unrolls a loop whose count it knows. For a very long row, that runs out of registers.
        if is_whole and count % lanes == 0 and (lanes < _WIDE_TEAM or count <= lanes * _FEW_STEPS):
            steps = count // lanes
            bounds = (self.constant(0), self.constant(steps), self.constant(1))
            return self.counted_loop(
                bounds, carried, lambda i, x: body(self.bind(i, steps) * lanes + lane, x)
            )
        bounds = (self.index(lane) + (start or 0), limit or self.constant(count), self.constant(lanes))
        return self.counted_loop(bounds, carried, lambda i, x: body(self.bind(i, count), x))

    @contextmanager
    def loading_first(self) -> Iterator[None]:
        """Moves the loads from buffers that are built inside to the front, so that the rest hides latency."""
        block = self._scopes[-1].at.block
        before = len(block.operations)
        yield
        later = dict.fromkeys(op.operation for op in list(block.operations)[before:])
        pure = {register.value for register in self._shared.values()}
        movable: set[ir.Operation | None] = set()
        for op in later:
            sources = {producer(operand) for operand in op.operands}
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
        first = next((op for op in later if op not in needed), None)
        for op in itertools.dropwhile(lambda op: op != first, later):
            if op in needed:
                op.move_before(first)

    def _sum(self, index: Index, kind: Kind) -> Reg:
        """Neighbouring elements share most of their indices, so each is kept for as long as its scope."""
        known = self._shared.get((index, kind))
        if known is None or not known.scope.is_open:
            known = self._shared[index, kind] = self._new_sum(index, kind)
        return known

    def _new_sum(self, index: Index, kind: Kind) -> Reg:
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
