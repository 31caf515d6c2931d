"""XLA's `rng_bit_generator`, with its very numbers. A state is a key and a counter, in uint64."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pipeline._tensor_ops.lines import Point, as_position, per_point
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.masks import flatten
from pipeline._tensor_ops.movement import replace_axis
from pipeline._tensor_ops.scalar import Scalar, bits_of
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline._tensor_ops.threefry import threefry
from pipeline_ir.dtypes import DType

_PHILOX_ROUNDS = 10
_PHILOX_FACTORS, _PHILOX_KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def philox_bits(state: Tensor, shape: Shape, dtype: DType) -> tuple[Tensor, Tensor]:
    """The next state, and integers. A state of two has its key for the high half of its counter too."""
    words = 2 if bits_of(dtype) == 64 else 1
    per_block, high_at = 4 // words, 2 if state.size > 2 else 0

    def counter(blocks: Scalar | int) -> list[Scalar]:
        low = _entry(state, 1) + blocks
        return [low, _entry(state, high_at) + low.compare("lt", _entry(state, 1)).to(np.uint64)]

    def element(at: Point) -> Scalar:
        number = _number(at, shape)
        halves = counter((number / per_block).to(np.uint64))
        block = _philox(_words(_entry(state, 0)), [word for half in halves for word in _words(half)])
        choices = block if words == 1 else [_joined(*block[:2]), _joined(*block[2:])]
        return _chosen(choices, number.binary("rem", per_block)).to(dtype)

    blocks = -(-math.prod(shape) // per_block)
    return _advanced(state, lambda: counter(blocks)), per_point(shape, dtype, element)


def threefry_bits(state: Tensor, shape: Shape, dtype: DType) -> tuple[Tensor, Tensor]:
    """A block gives two narrow elements. They are neighbours on the first even axis, or else the longest."""
    is_paired = bits_of(dtype) < 64 and bool(shape)
    even = (axis for axis, size in enumerate(shape) if size % 2 == 0)
    axis = next(even, shape.index(max(shape))) if is_paired else 0
    blocks = replace_axis(shape, axis, -(-shape[axis] // 2)) if is_paired else shape

    def element(at: Point) -> Scalar:
        place = [own / 2 if is_paired and n == axis else own for n, own in enumerate(at)]
        counter = _entry(state, 1) + _number(place, blocks).to(np.uint64)
        block = threefry(_words(_entry(state, 0)), _words(counter))
        return (_chosen(block, at[axis] & 1) if is_paired else _joined(*block)).to(dtype)

    return _advanced(state, lambda: [_entry(state, 1) + math.prod(blocks)]), per_point(shape, dtype, element)


def _philox(key: Sequence[Scalar], words: Sequence[Scalar]) -> Sequence[Scalar]:
    """Philox-4x32, of Salmon and others."""
    for _ in range(_PHILOX_ROUNDS):
        (low, high), (other_low, other_high) = (
            _words(word.to(np.uint64) * factor)
            for word, factor in zip(words[::2], _PHILOX_FACTORS, strict=True)
        )
        first, third = other_high.binary("xor", words[1]), high.binary("xor", words[3])
        words = [first.binary("xor", key[0]), other_low, third.binary("xor", key[1]), low]
        key = [word + step for word, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
    return words


def _advanced(state: Tensor, counter: Callable[[], Sequence[Scalar]]) -> Tensor:
    return tabulate(state.shape, state.dtype, lambda at: _chosen([_entry(state, 0), *counter()], at))


def _entry(state: Tensor, position: int) -> Scalar:
    return state.unchecked_at(as_position(position))


def _number(at: Point, shape: Shape) -> Scalar:
    return as_position(Scalar(flatten([own.value for own in at], shape)) if shape else 0)


def _chosen(choices: Sequence[Scalar], number: Scalar) -> Scalar:
    result = choices[0]
    for position, choice in enumerate(choices[1:], 1):
        result = choice.where(number.compare("eq", position), result)
    return result


def _words(wide: Scalar) -> list[Scalar]:
    return [wide.to(np.uint32), wide.binary("shr", 32).to(np.uint32)]


def _joined(low: Scalar, high: Scalar) -> Scalar:
    return low.to(np.uint64) | high.to(np.uint64).binary("shl", 32)
