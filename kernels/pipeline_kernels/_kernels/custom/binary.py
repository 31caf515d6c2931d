"""What a SPIR-V binary asks of its caller and of the device. The numbers are those of the specification."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pipeline_errors import CompileError

_MAGIC, _HEADER_WORDS = 0x07230203, 5
_COMPUTE, _LOCAL_SIZE = 5, 17
_NUM_WORKGROUPS, _WORKGROUP_SIZE = 24, 25


class _Op(IntEnum):
    EXTENSION, MEMORY_MODEL, ENTRY_POINT, EXECUTION_MODE, CAPABILITY = 10, 14, 15, 16, 17
    BOOL, INT, FLOAT, VECTOR, MATRIX, ARRAY, RUNTIME_ARRAY, STRUCT, POINTER = (
        20,
        21,
        22,
        23,
        24,
        28,
        29,
        30,
        32,
    )
    CONSTANT, COMPOSITE, SPEC_CONSTANT, SPEC_COMPOSITE = 43, 44, 50, 51
    FUNCTION, FUNCTION_END, VARIABLE, DECORATE = 54, 56, 59, 71
    STORE, COPY_MEMORY, ACCESS_CHAIN, IN_BOUNDS_CHAIN, COPY_OBJECT, ATOMIC_STORE = 62, 63, 65, 66, 83, 228


class _Decoration(IntEnum):
    BUFFER_BLOCK, ARRAY_STRIDE, BUILT_IN, BINDING, DESCRIPTOR_SET = 3, 6, 11, 33, 34


class _Storage(IntEnum):
    INPUT, UNIFORM, WORKGROUP, PRIVATE, FUNCTION, STORAGE_BUFFER = 1, 2, 4, 6, 7, 12


_TYPES = range(_Op.BOOL, _Op.POINTER + 1)
_CONSTANTS = (_Op.CONSTANT, _Op.COMPOSITE, _Op.SPEC_CONSTANT, _Op.SPEC_COMPOSITE)
_ATOMIC_UPDATES = range(229, 243)
_SEQUENCES = (_Op.VECTOR, _Op.MATRIX, _Op.ARRAY, _Op.RUNTIME_ARRAY)


class _Instruction(NamedTuple):
    opcode: int
    operands: Sequence[int]


@dataclass(frozen=True)
class Buffer:
    """A storage buffer as the shader declares it."""

    binding: int
    is_written: bool
    # Such as "f32". It is empty for a struct, of which nothing more is known.
    element: str
    # None for an array without a length.
    nbytes: int | None
    has_gaps: bool


@dataclass(frozen=True)
class Binary:
    """`code` has its entry point renamed to `main`, which the runtimes call."""

    code: bytes
    version: tuple[int, int]
    capabilities: tuple[int, ...]
    extensions: tuple[str, ...]
    workgroup: tuple[int, ...]
    shared_memory: int
    buffers: tuple[Buffer, ...]
    reads_grid: bool


def read_binary(code: bytes) -> Binary:
    """It checks the outline of the module. What its functions do is left to `spirv-val` and the driver."""
    words = np.frombuffer(code, "<u4", len(code) // 4).tolist()
    if len(code) % 4 or len(words) < _HEADER_WORDS or words[0] != _MAGIC:
        raise _malformed("it does not start with SPIR-V's header, in whole little-endian words")
    try:
        return _Reader(words).binary()
    except (LookupError, ValueError, RecursionError):
        raise _malformed("an instruction lacks an operand, or names something that is not defined") from None


def _malformed(reason: str) -> CompileError:
    return CompileError(f"it is not valid SPIR-V: {reason}")


def _instructions(words: Sequence[int]) -> Iterator[_Instruction]:
    at = _HEADER_WORDS
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        if not 0 < length <= len(words) - at:
            raise _malformed(f"the instruction at byte {4 * at} is cut short")
        yield _Instruction(opcode, words[at + 1 : at + length])
        at += length


def _text(words: Sequence[int]) -> bytes:
    return np.array(words, "<u4").tobytes().partition(b"\0")[0]


class _Reader:
    def __init__(self, words: Sequence[int]) -> None:
        self._header, self._instructions = words[:_HEADER_WORDS], list(_instructions(words))
        self._operands: dict[int, list[Sequence[int]]] = defaultdict(list)
        self._defined: dict[int, _Instruction] = {}
        for opcode, operands in self._instructions:
            self._operands[opcode].append(operands)
            if opcode in _TYPES:
                self._defined[operands[0]] = _Instruction(opcode, operands[1:])
            elif opcode in (*_CONSTANTS, _Op.FUNCTION, _Op.VARIABLE):
                self._defined[operands[1]] = _Instruction(opcode, operands[2:])

    def binary(self) -> Binary:
        self._check_outline()
        variables, written = self._operands[_Op.VARIABLE], self._written_variables()
        own = (_Storage.INPUT, _Storage.WORKGROUP, _Storage.PRIVATE, _Storage.FUNCTION)
        return Binary(
            self._with_main(),
            divmod(self._header[1] >> 8, 256),
            tuple(operands[0] for operands in self._operands[_Op.CAPABILITY]),
            tuple(_text(operands).decode() for operands in self._operands[_Op.EXTENSION]),
            self._workgroup(),
            sum(self._bytes(self._pointee(x[0])) for x in variables if x[2] == _Storage.WORKGROUP),
            tuple(self._buffer(x, written) for x in variables if x[2] not in own),
            bool(self._built_in(_NUM_WORKGROUPS)),
        )

    def _check_outline(self) -> None:
        entries, functions = self._operands[_Op.ENTRY_POINT], self._operands[_Op.FUNCTION]
        if len(self._operands[_Op.MEMORY_MODEL]) != 1 or max(self._defined, default=0) >= self._header[3]:
            raise _malformed("it has no memory model, or ids past the bound in its header")
        if not functions or len(functions) != len(self._operands[_Op.FUNCTION_END]):
            raise _malformed("it ends before its functions do")
        if [entry[0] for entry in entries] != [_COMPUTE]:
            raise CompileError("it must have exactly one entry point, and that a compute shader")
        if self._defined[entries[0][1]].opcode != _Op.FUNCTION:
            raise _malformed("its entry point is not a function")

    def _with_main(self) -> bytes:
        words = list(self._header)
        for opcode, operands in self._instructions:
            if opcode == _Op.ENTRY_POINT:
                interface = operands[3 + len(_text(operands[2:])) // 4 :]
                operands = [*operands[:2], int.from_bytes(b"main", "little"), 0, *interface]
            words += [len(operands) + 1 << 16 | opcode, *operands]
        return np.array(words, "<u4").tobytes()

    def _decoration(self, target: int, kind: _Decoration) -> Sequence[int] | None:
        return next((x[2:] for x in self._operands[_Op.DECORATE] if (x[0], x[1]) == (target, kind)), None)

    def _built_in(self, number: int) -> list[int]:
        return [x[0] for x in self._operands[_Op.DECORATE] if list(x[1:]) == [_Decoration.BUILT_IN, number]]

    def _workgroup(self) -> tuple[int, ...]:
        """A constant that is the built-in overrides the execution mode."""
        for constant in map(self._defined.__getitem__, self._built_in(_WORKGROUP_SIZE)):
            if constant.opcode in _CONSTANTS:
                x, y, z = map(self._number, constant.operands)
                return x, y, z
        for _, _, x, y, z in (mode for mode in self._operands[_Op.EXECUTION_MODE] if mode[1] == _LOCAL_SIZE):
            return x, y, z
        raise CompileError("it has no LocalSize. With glslang, compile for --target-env vulkan1.1")

    def _number(self, constant: int) -> int:
        """A specialization constant keeps its default."""
        if constant not in self._defined:
            raise CompileError("the size of its workgroup, or of one of its arrays, is not a plain constant")
        return self._defined[constant].operands[0]

    def _pointee(self, pointer: int) -> int:
        return self._defined[pointer].operands[1]

    def _length(self, sequence: _Instruction) -> int:
        """0 for a runtime array."""
        if sequence.opcode == _Op.RUNTIME_ARRAY:
            return 0
        return self._number(sequence.operands[1]) if sequence.opcode == _Op.ARRAY else sequence.operands[1]

    def _bytes(self, type_id: int) -> int:
        """Without any padding."""
        opcode, operands = type_ = self._defined[type_id]
        if opcode in _SEQUENCES:
            return self._length(type_) * self._bytes(operands[0])
        if opcode == _Op.STRUCT:
            return sum(map(self._bytes, operands))
        return 4 if opcode == _Op.BOOL else operands[0] // 8

    def _written_variables(self) -> set[int]:
        bases: dict[int, int] = {}
        written = set[int]()
        for opcode, operands in self._instructions:
            if opcode in (_Op.ACCESS_CHAIN, _Op.IN_BOUNDS_CHAIN, _Op.COPY_OBJECT):
                bases[operands[1]] = bases.get(operands[2], operands[2])
            elif opcode in (_Op.STORE, _Op.COPY_MEMORY, _Op.ATOMIC_STORE, *_ATOMIC_UPDATES):
                pointer = operands[2 if opcode in _ATOMIC_UPDATES else 0]
                written.add(bases.get(pointer, pointer))
        return written

    def _buffer(self, declaration: Sequence[int], written: set[int]) -> Buffer:
        pointer, variable, storage, *_ = declaration
        block, is_written = self._pointee(pointer), variable in written
        is_old_style = self._decoration(block, _Decoration.BUFFER_BLOCK) is not None
        is_storage = storage == _Storage.STORAGE_BUFFER or (storage == _Storage.UNIFORM and is_old_style)
        if not is_storage or self._defined[block].opcode != _Op.STRUCT:
            raise CompileError(
                "it has push constants, a uniform, an image or an array of buffers. A kernel is given only "
                "a storage buffer for each tensor, so write any other number into its code"
            )
        binding = self._decoration(variable, _Decoration.BINDING)
        if not binding or self._decoration(variable, _Decoration.DESCRIPTOR_SET) != [0]:
            raise CompileError("each of its buffers must have a binding in descriptor set 0")
        inner, *others = self._defined[block].operands
        lengths, has_gaps = [], False
        while (type_ := self._defined[inner]).opcode in _SEQUENCES:
            stride, inner = self._decoration(inner, _Decoration.ARRAY_STRIDE), type_.operands[0]
            lengths.append(self._length(type_))
            has_gaps |= stride not in (None, [self._bytes(inner)])
        if others or type_.opcode not in (_Op.INT, _Op.FLOAT):
            return Buffer(binding[0], is_written, "", None, False)
        element = f"{'f' if type_.opcode == _Op.FLOAT else 'i'}{type_.operands[0]}"
        return Buffer(
            binding[0], is_written, element, math.prod(lengths) * self._bytes(inner) or None, has_gaps
        )
