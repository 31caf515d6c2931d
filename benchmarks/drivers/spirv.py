"""A SPIR-V compute shader as its blocks, types and decorations."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from support.spirv import instructions


class Op(IntEnum):
    """The opcodes that matter here, other than the arithmetic on integers."""

    EXT_INST = 12
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    CONSTANT_TRUE = 41
    CONSTANT_FALSE = 42
    CONSTANT = 43
    FUNCTION_END = 56
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    ACCESS_CHAIN = 65
    DECORATE = 71
    COMPOSITE_EXTRACT = 81
    I_MUL = 132
    F_MUL = 133
    VECTOR_TIMES_SCALAR = 142
    PHI = 245
    LOOP_MERGE = 246
    LABEL = 248
    BRANCH = 249
    BRANCH_CONDITIONAL = 250
    S_DOT = 4450
    SU_DOT_ACC_SAT = 4455
    TYPE_MATRIX = 4456
    MATRIX_LOAD = 4457
    MATRIX_MUL_ADD = 4459


_BUILT_IN, _BINDING = 11, 33
_GLSL_FMA = 50
# Opcodes whose first two operands are not a type and a result: stores, barriers, merges and terminators.
_WITHOUT_RESULT = frozenset({62, 224, 225, 228, 246, 247, 249, 250, 253, 255, 4458})


class Operation(NamedTuple):
    opcode: int
    type: int
    # 0 if it has none.
    result: int
    operands: list[int]


@dataclass
class Block:
    label: int
    operations: list[Operation] = field(default_factory=list)

    @property
    def loop_exit(self) -> int | None:
        """The label after the loop, if this is its header."""
        return next((op.operands[0] for op in self.operations[-2:] if op.opcode == Op.LOOP_MERGE), None)


class Shader:
    """Its one function's blocks are in the order of the source, so a loop's lie between header and exit."""

    def __init__(self, code: bytes) -> None:
        self.blocks: list[Block] = []
        self.constants: dict[int, int] = {}
        # Of variables.
        self.bindings: dict[int, int] = {}
        self.built_ins: dict[int, int] = {}
        self._types: dict[int, tuple[int, list[int]]] = {}
        for opcode, words in instructions(code):
            if opcode == Op.FUNCTION_END:
                break
            if opcode == Op.LABEL:
                self.blocks.append(Block(words[0]))
            elif not self.blocks:
                self._declare(opcode, words)
            elif opcode in _WITHOUT_RESULT:
                self.blocks[-1].operations.append(Operation(opcode, 0, 0, words))
            else:
                self.blocks[-1].operations.append(Operation(opcode, words[0], words[1], words[2:]))
        self.definitions = {op.result: op for block in self.blocks for op in block.operations if op.result}

    @property
    def uses_matrices(self) -> bool:
        return any(op.opcode == Op.MATRIX_MUL_ADD for op in self.definitions.values())

    def elements(self, type_: int) -> int:
        opcode, words = self._types[type_]
        if opcode == Op.TYPE_MATRIX:
            return self.constants[words[2]] * self.constants[words[3]]
        return words[1] if opcode == Op.TYPE_VECTOR else 1

    def size_in_bytes(self, type_: int) -> int:
        opcode, words = self._types[type_]
        if opcode in (Op.TYPE_INT, Op.TYPE_FLOAT):
            return words[0] // 8
        return self.elements(type_) * self.size_in_bytes(words[0])

    def products(self, op: Operation, subgroup: int) -> float:
        """How many one invocation gets from an operation."""
        if op.opcode == Op.MATRIX_MUL_ADD:
            _, left = self._types[self.definitions[op.operands[0]].type]
            return self.elements(op.type) * self.constants[left[3]] / subgroup
        if Op.S_DOT <= op.opcode <= Op.SU_DOT_ACC_SAT:
            return 4
        if (
            op.opcode in (Op.F_MUL, Op.VECTOR_TIMES_SCALAR)
            or (op.opcode == Op.EXT_INST and op.operands[1] == _GLSL_FMA)
            or (op.opcode == Op.I_MUL and self.constants.keys().isdisjoint(op.operands))
        ):
            return self.elements(op.type) / (subgroup if self._types[op.type][0] == Op.TYPE_MATRIX else 1)
        return 0

    def _declare(self, opcode: int, words: list[int]) -> None:
        if opcode in (Op.TYPE_INT, Op.TYPE_FLOAT, Op.TYPE_VECTOR, Op.TYPE_MATRIX):
            self._types[words[0]] = opcode, words[1:]
        elif opcode in (Op.CONSTANT_TRUE, Op.CONSTANT_FALSE):
            self.constants[words[1]] = opcode == Op.CONSTANT_TRUE
        elif opcode == Op.CONSTANT and self._types[words[0]][0] == Op.TYPE_INT:
            sign = 1 << min(32, self._types[words[0]][1][0]) - 1
            self.constants[words[1]] = (words[2] & sign - 1) - (words[2] & sign)
        elif opcode == Op.DECORATE and words[1] in (_BUILT_IN, _BINDING):
            (self.bindings if words[1] == _BINDING else self.built_ins)[words[0]] = words[2]
