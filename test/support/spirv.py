"""Reads SPIR-V binaries, and rewrites them to compute as badly as Vulkan lets a device."""

import itertools

import numpy as np

EXECUTION_MODE, TYPE_FLOAT, CONSTANT, DECORATE = 16, 22, 43, 71
F_CONVERT, F_ADD, F_SUB, F_MUL, F_DIV, IS_NAN, F_ORD_LESS_THAN = 115, 129, 131, 133, 136, 156, 184
NO_CONTRACTION, PRESERVES_INFINITY, ROUNDS_TO_NEAREST = 42, 4461, 4462
EXT_INST, TYPE_INT, I_ADD, I_MUL, SHIFT_IN_ZEROS, BITWISE_AND = 12, 21, 128, 132, 194, 199
UNPACK_HALVES, PRESERVES_SUBNORMALS = 62, 4459
LOAD, EXTRACT, U_MOD, LOCAL_SIZE, IS_LOCAL_ID = 61, 81, 137, 17, [11, 27]
ATOMICS = range(229, 243)
_HEADER = 5


def instructions(code):
    """Each one's opcode and operands."""
    words, at, found = np.frombuffer(code, np.uint32).tolist(), _HEADER, []
    while at < len(words):
        found.append((words[at] & 0xFFFF, words[at + 1 : at + (words[at] >> 16)]))
        at += words[at] >> 16
    return found


def unmergeable(found):
    """The results that are marked `NoContraction`."""
    return {x[0] for opcode, x in found if opcode == DECORATE and x[1] == NO_CONTRACTION}


def take_liberties(code):
    """The words of a shader that divides by a reciprocal, and then is off by one more ULP.

    Unless the shader says otherwise, it also rounds to f16 toward zero at times, reads a subnormal f16 as
    +0, assumes that floats are finite, and gives a sum another product than the rounded one, as a fused
    multiply-add does. The lanes of its subgroups have scattered `LocalInvocationId`s.
    """
    header, old = np.frombuffer(code, np.uint32, _HEADER).tolist(), instructions(code)
    modes = {tuple(operands[1:]) for opcode, operands in old if opcode == EXECUTION_MODE}
    f32 = next((x[0] for opcode, x in old if opcode == TYPE_FLOAT and x[1] == 32), None)
    is_finite, truncates = (PRESERVES_INFINITY, 32) not in modes, (ROUNDS_TO_NEAREST, 16) not in modes
    i32 = next((x[0] for opcode, x in old if opcode == TYPE_INT and x[1:] == [32, 0]), None)
    flushes, marked = (PRESERVES_SUBNORMALS, 16) not in modes, unmergeable(old)
    addends = {y for opcode, x in old if opcode in (F_ADD, F_SUB) and x[1] not in marked for y in x[2:]}
    ids = itertools.count(header[3])
    one, nearly_one, shrink, new, products = *itertools.islice(ids, 3), [], []

    # These turn a word into a mask of its halves whose exponent is not zero.
    steps = [(BITWISE_AND, 0x7C007C00), (I_ADD, 0x7C007C00), (BITWISE_AND, 0x80008000), (SHIFT_IN_ZEROS, 15)]
    steps = [(opcode, number, next(ids)) for opcode, number in (*steps, (I_MUL, 0xFFFF))]

    def flushed(word):
        mask = word
        for opcode, _, operand in (*steps, (BITWISE_AND, None, word)):
            new.append((opcode, [i32, result := next(ids), mask, operand]))
            mask = result
        return mask

    def product(left, right, result=None):
        products.append(result or next(ids))
        new.append((F_MUL, [f32, products[-1], left, right]))
        return products[-1]

    for opcode, x in old:
        if opcode == F_DIV:
            new.append((F_DIV, [f32, reciprocal := next(ids), one, x[3]]))
            product(product(x[2], reciprocal), nearly_one, x[1])
        elif opcode == F_MUL and x[1] in addends and x[1] not in marked:
            product(product(x[2], x[3]), nearly_one, x[1])
        elif opcode == F_CONVERT and x[0] != f32 and truncates:
            new.append((opcode, [*x[:2], product(x[2], shrink)]))
        elif opcode == EXT_INST and x[3] == UNPACK_HALVES and flushes:
            new.append((opcode, [*x[:4], flushed(x[4])]))
        elif opcode == IS_NAN and is_finite:
            new.append((F_ORD_LESS_THAN, [*x[:2], one, one]))
        elif opcode == CONSTANT and x[0] == f32 and is_finite and x[2] >> 23 & 0xFF == 0xFF:
            new.append((opcode, [*x[:2], 0]))
        else:
            new.append((opcode, x))
        if opcode == TYPE_INT and x[0] == i32:
            new += [(CONSTANT, [i32, name, number]) for _, number, name in steps]
        if opcode == TYPE_FLOAT and x[0] == f32:
            values = {one: 1, nearly_one: 1 - 2**-24, shrink: 1 - 2**-12}
            new += [(CONSTANT, [f32, n, int(np.float32(y).view("u4"))]) for n, y in values.items()]
    first = next(n for n, (opcode, _) in enumerate(new) if opcode == DECORATE)
    new[first:first] = [(DECORATE, [result, NO_CONTRACTION]) for result in products if result not in marked]
    new = _scatter_ids(new, i32, ids)
    header[3] = next(ids)
    return header + [word for opcode, x in new for word in (len(x) + 1 << 16 | opcode, *x)]


def _scatter_ids(old, i32, ids):
    """Multiplies the id by a prime, modulo the workgroup's size."""
    size = next(x[2] for opcode, x in old if opcode == EXECUTION_MODE and x[1] == LOCAL_SIZE)
    variables = {x[0] for opcode, x in old if opcode == DECORATE and x[1:] == IS_LOCAL_ID}
    vectors = {x[1] for opcode, x in old if opcode == LOAD and x[2] in variables}
    prime, modulus, new = next(ids), next(ids), []
    for opcode, x in old:
        if opcode == EXTRACT and x[2] in vectors:
            new.append((opcode, [i32, own := next(ids), *x[2:]]))
            new += [(I_MUL, [i32, far := next(ids), own, prime]), (U_MOD, [i32, x[1], far, modulus])]
        else:
            new.append((opcode, x))
        if opcode == TYPE_INT and x[0] == i32:
            new += [(CONSTANT, [i32, prime, 1031]), (CONSTANT, [i32, modulus, size])]
    return new
