"""Threefry-2x32 and 4x32 with 20 rounds, the counter-based generator of Salmon and others.

It takes only additions, rotations and xors of 32-bit words, which every device has.
"""

from collections.abc import Sequence

from pipeline._tensor_ops.scalar import Scalar

_ROUNDS = 20
# By the number of words: for each round, that of each pair.
_ROTATIONS = {
    2: ((13,), (15,), (26,), (6,), (17,), (29,), (16,), (24,)),
    4: ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)),
}
_PARITY = 0x1BD11BDA


def threefry(key: Sequence[Scalar], counter: Sequence[Scalar]) -> list[Scalar]:
    """Two or four random words, from as many of key and of counter. All are uint32."""
    schedule = [*key, _xor(*key, key[0].like(_PARITY))]

    def keyed(words: Sequence[Scalar], injection: int) -> list[Scalar]:
        *first, last = (word + schedule[(injection + at) % len(schedule)] for at, word in enumerate(words))
        return [*first, last + injection]

    words = keyed(counter, 0)
    for round_ in range(_ROUNDS):
        pairs = list(map(_mixed, words[::2], words[1::2], _ROTATIONS[len(key)][round_ % 8]))
        words = [word for own, other in zip(pairs, pairs[::-1], strict=True) for word in (own[0], other[1])]
        if round_ % 4 == 3:
            words = keyed(words, round_ // 4 + 1)
    return words


def _mixed(first: Scalar, second: Scalar, rotation: int) -> tuple[Scalar, Scalar]:
    total = first + second
    return total, _xor(total, second.binary("shl", rotation) | second.binary("shr", 32 - rotation))


def _xor(first: Scalar, *others: Scalar) -> Scalar:
    for other in others:
        first = first.binary("xor", other)
    return first
