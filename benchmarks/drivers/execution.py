"""Runs one workgroup's control flow and addresses, to learn how often each loop runs and what is loaded.

An integer is an array with an element for each invocation. What depends on a tensor's contents is unknown.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from benchmarks.drivers.spirv import Block, Op, Operation, Shader

Lanes = npt.NDArray[Any]


def _unsigned(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    return lambda *values: function(*(value.astype(np.uint32) for value in values)).astype(np.int32)


def _same(value: Lanes) -> Lanes:
    return value


# By opcode. Booleans are 0 and 1, and an index that is narrowed to 16 bits is known to fit them.
_ARITHMETIC: dict[int, Callable[..., Lanes]] = {
    113: _same, 114: _same, 124: _same, 126: np.negative, 128: np.add, 130: np.subtract, 132: np.multiply,
    134: _unsigned(np.floor_divide), 135: lambda x, y: (x - np.fmod(x, y)) // y, 137: _unsigned(np.mod),
    138: np.fmod, 139: np.mod, 164: np.equal, 165: np.not_equal, 166: np.logical_or, 167: np.logical_and,
    168: np.logical_not, 169: np.where, 170: np.equal, 171: np.not_equal,
    172: _unsigned(np.greater), 173: np.greater, 174: _unsigned(np.greater_equal), 175: np.greater_equal,
    176: _unsigned(np.less), 177: np.less, 178: _unsigned(np.less_equal), 179: np.less_equal,
    194: _unsigned(np.right_shift), 195: np.right_shift, 196: np.left_shift,
    197: np.bitwise_or, 198: np.bitwise_xor, 199: np.bitwise_and, 200: np.invert,
}  # fmt: skip
# By their number in GLSL.std.450.
_EXTENDED: dict[int, Callable[..., Lanes]] = {
    5: np.abs, 38: _unsigned(np.minimum), 39: np.minimum, 41: _unsigned(np.maximum), 42: np.maximum,
    44: _unsigned(np.clip), 45: np.clip, 75: _unsigned(lambda x: np.frexp(x)[1] - 1),
}  # fmt: skip
_WORKGROUP_ID, _LOCAL_ID, _LOCAL_INDEX = 26, 27, 29
_SUBGROUP_SIZE, _SUBGROUPS, _SUBGROUP_ID, _LANE = 36, 38, 40, 41


class DataDependentLoop(Exception):
    pass


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]
    workgroup: int
    subgroup: int
    # The words that hold the call's sizes, by binding and byte offset.
    sizes: Mapping[tuple[int, int], int]


@dataclass(frozen=True, eq=False)
class ShaderLoop:
    """A loop, or the whole shader. Its operations and products are those outside its inner loops."""

    # The iterations of its slowest invocation, on average over the times that it starts.
    trips: float
    operations: int
    products: float
    # Of an invocation, over the whole run, with those of the inner loops.
    products_run: float
    inner: tuple[ShaderLoop, ...]


@dataclass(frozen=True)
class Execution:
    loops: ShaderLoop
    # From buffers. A byte that several of the workgroup's invocations load counts once.
    bytes_read: int


def execute(shader: Shader, launch: Launch) -> Execution:
    """The workgroup in the middle of the grid."""
    workgroup = _Workgroup(shader, launch)
    with np.errstate(all="ignore"):
        workgroup.run()
    return Execution(workgroup.loops(0, len(shader.blocks), 1), workgroup.bytes_read())


class _Workgroup:
    def __init__(self, shader: Shader, launch: Launch) -> None:
        self._shader, self._launch = shader, launch
        self._positions = {block.label: position for position, block in enumerate(shader.blocks)}
        self._products = [
            sum(shader.products(op, launch.subgroup) for op in block.operations) for block in shader.blocks
        ]
        self._visits: Counter[int] = Counter()
        self._everyone = np.ones(launch.workgroup, bool)
        # A vector has its components along a first axis.
        self._values: dict[int, Lanes | None] = {
            name: np.full(launch.workgroup, value, np.int32) for name, value in shader.constants.items()
        }
        built_ins = self._built_ins()
        self._values |= {name: built_ins[number] for name, number in shader.built_ins.items()}
        # The indices that were loaded, by binding and the element's size.
        self._loaded: dict[tuple[int, int], set[int]] = defaultdict(set)
        self._bytes_from_anywhere = 0

    def run(self) -> None:
        """The earliest block that any invocation waits at goes next, which reconverges them."""
        blocks, waiting, needed = self._shader.blocks, {0: self._everyone}, self._needed()
        programs = [
            [op for op in block.operations if self._is_needed(op, needed) and op.opcode != Op.PHI]
            for block in blocks
        ]
        phis = [
            [op for op in block.operations if op.opcode == Op.PHI and op.result in needed] for block in blocks
        ]
        while waiting:
            active = waiting.pop(position := min(waiting))
            self._visits[position] += 1
            for op in programs[position]:
                self._step(op, active)
            for label, lanes in self._edges(blocks[position], active):
                if lanes.any():
                    there = self._positions[label]
                    self._enter(phis[there], blocks[position].label, lanes)
                    waiting[there] = waiting.get(there, False) | lanes

    def loops(self, start: int, end: int, trips: float) -> ShaderLoop:
        """The loop whose blocks have these positions."""
        blocks, own, inner, position = self._shader.blocks, [start], [], start + 1
        while position < end:
            if (label := blocks[position].loop_exit) is None:
                own.append(position)
                position += 1
                continue
            # The header runs once more than the body.
            after = self._positions[label]
            iterations = self._visits[position] / self._visits[after] - 1 if self._visits[after] else 0
            inner.append(self.loops(position, after, iterations))
            position = after
        return ShaderLoop(
            trips,
            sum(op.opcode != Op.PHI for position in own for op in blocks[position].operations),
            sum(self._products[position] for position in own),
            sum(self._products[position] * self._visits[position] for position in range(start, end)),
            tuple(inner),
        )

    def bytes_read(self) -> int:
        return self._bytes_from_anywhere + sum(size * len(seen) for (_, size), seen in self._loaded.items())

    def _built_ins(self) -> dict[int, Lanes]:
        launch = self._launch
        local = np.arange(launch.workgroup, dtype=np.int32)
        zero = np.zeros_like(local)
        return {
            _WORKGROUP_ID: np.stack([zero + count // 2 for count in launch.grid]),
            _LOCAL_ID: np.stack([local, zero, zero]),
            _LOCAL_INDEX: local,
            _SUBGROUP_SIZE: zero + launch.subgroup,
            _SUBGROUPS: zero - launch.workgroup // -launch.subgroup,
            _SUBGROUP_ID: local // launch.subgroup,
            _LANE: local % launch.subgroup,
        }

    def _needed(self) -> set[int]:
        """The values that a branch or the address of a load depends on. Evaluating the rest would be slow."""
        operations = [op for block in self._shader.blocks for op in block.operations]
        sources: dict[int, list[int]] = defaultdict(list)
        pending = []
        for op in operations:
            if op.opcode == Op.STORE and op.operands[0] in self._variables:
                sources[op.operands[0]].append(op.operands[1])
            elif op.opcode == Op.BRANCH_CONDITIONAL:
                pending.append(op.operands[0])
            elif chain := self._buffer_access(op):
                sources[op.result] = chain.operands[-1:]
                pending.append(op.result)
            elif op.opcode in (*_ARITHMETIC, Op.EXT_INST, Op.COMPOSITE_EXTRACT, Op.PHI, Op.LOAD):
                sources[op.result] = op.operands
        needed = set()
        while pending:
            if (value := pending.pop()) not in needed:
                needed.add(value)
                pending += sources.get(value, ())
        return needed

    def _is_needed(self, op: Operation, needed: set[int]) -> bool:
        if op.opcode == Op.STORE:
            return op.operands[0] in needed and op.operands[0] in self._variables
        return op.result in needed and op.opcode != Op.VARIABLE

    @functools.cached_property
    def _variables(self) -> set[int]:
        return {op.result for op in self._shader.blocks[0].operations if op.opcode == Op.VARIABLE}

    def _buffer_access(self, op: Operation) -> Operation | None:
        """The access chain, if this loads from a buffer."""
        chain = (
            self._shader.definitions.get(op.operands[0]) if op.opcode in (Op.LOAD, Op.MATRIX_LOAD) else None
        )
        is_access = chain and chain.opcode == Op.ACCESS_CHAIN and chain.operands[0] in self._shader.bindings
        return chain if is_access else None

    def _step(self, op: Operation, active: Lanes) -> None:
        values = self._values
        if op.opcode == Op.STORE:
            self._assign(op.operands[0], values.get(op.operands[1]), active)
        elif chain := self._buffer_access(op):
            values[op.result] = self._load(op, chain, active)
        elif op.opcode == Op.LOAD:
            values[op.result] = values.get(op.operands[0])
        elif op.opcode == Op.COMPOSITE_EXTRACT:
            vector = values.get(op.operands[0])
            values[op.result] = None if vector is None else vector[op.operands[1]]
        else:
            is_extended = op.opcode == Op.EXT_INST
            function = _EXTENDED.get(op.operands[1]) if is_extended else _ARITHMETIC.get(op.opcode)
            operands = [values.get(name) for name in op.operands[2 if is_extended else 0 :]]
            is_known = all(operand is not None for operand in operands)
            values[op.result] = function(*operands) if function and is_known else None

    def _load(self, op: Operation, chain: Operation, active: Lanes) -> Lanes | None:
        """Notes what is read. Only the call's sizes have a known value."""
        shader, launch = self._shader, self._launch
        binding, size = shader.bindings[chain.operands[0]], shader.size_in_bytes(op.type)
        index = self._values.get(chain.operands[-1])
        if index is None:
            sharing = launch.subgroup if op.opcode == Op.MATRIX_LOAD else 1
            self._bytes_from_anywhere += size * int(active.sum()) // sharing
            return None
        indices = set(index[active].tolist())
        self._loaded[binding, size] |= indices
        start = indices.pop() * size
        words = [launch.sizes.get((binding, start + offset)) for offset in range(0, min(size, 16), 4)]
        if indices or all(word is None for word in words):
            return None
        vector = np.stack([np.full(launch.workgroup, word or 0, np.int32) for word in words])
        return vector if len(words) > 1 else vector[0]

    def _assign(self, name: int, value: Lanes | None, lanes: Lanes) -> None:
        if name in self._values and not lanes.all():
            old = self._values[name]
            value = None if value is None or old is None else np.where(lanes, value, old)
        self._values[name] = value

    def _enter(self, phis: list[Operation], source: int, lanes: Lanes) -> None:
        incoming = [self._values.get(op.operands[2 * op.operands[1::2].index(source)]) for op in phis]
        for op, value in zip(phis, incoming, strict=True):
            self._assign(op.result, value, lanes)

    def _edges(self, block: Block, active: Lanes) -> list[tuple[int, Lanes]]:
        last = block.operations[-1]
        if last.opcode != Op.BRANCH_CONDITIONAL:
            return [(last.operands[0], active)] if last.opcode == Op.BRANCH else []
        name, if_true, if_false = last.operands
        if (condition := self._values.get(name)) is not None:
            return [(if_true, active & (condition != 0)), (if_false, active & (condition == 0))]
        if block.loop_exit:
            raise DataDependentLoop
        # Until a loop has multiplied, a branch on data guards the work. After that, it guards a fallback.
        has_looped = any(self._products[position] for position, visits in self._visits.items() if visits > 1)
        return [(if_false if has_looped else if_true, active)]
