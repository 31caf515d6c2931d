"""Small programs on the tensor ops, each with its inputs and numpy's result. Most sizes are ragged."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pipeline._frontends.llm import weights
from pipeline._frontends.llm.weights.formats import GGML
from pipeline._tensor_ops import norms
from pipeline._tensor_ops.arithmetic import add, cast
from pipeline._tensor_ops.attention import attention, causal_mask, rotate
from pipeline._tensor_ops.control import at_step, repeat
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import move_axis
from pipeline._tensor_ops.products import convolution, matmul
from pipeline._tensor_ops.quantization import GivenQuantization, dequantize, per_axis_block, quantize
from pipeline._tensor_ops.recurrent import TANH
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scatter import scatter
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline._tensor_ops.windows import Window
from pipeline_ir.casts import Rounding
from pipeline_ir.dtypes import Array
from pipeline_ir.halves import Halves

_DEPTH, _EPSILON = 512, 1e-5
_INPUT_SCALE, _INPUT_ZERO = 1 / 64, -3


class Problem(NamedTuple):
    # Takes a tensor for each input.
    program: Callable[..., Tensor]
    inputs: Sequence[Array]
    expected: Array


def linear(random: Generator, kind: str, rows: int, columns: int = 330) -> Problem:
    """On weights of a GGUF type. One row first goes through a norm, as in decoding."""
    (matrix, numbers), x = _stored(random, kind, columns), _floats(random, rows, _DEPTH)
    if rows > 1:
        return Problem(lambda x: weights.linear(x, matrix, Halves.FIT), [x], x @ numbers.T)
    return Problem(
        lambda x, gain: weights.linear(norms.rms_norm(x, gain, -1, _EPSILON), matrix),
        [x, gain := _floats(random, _DEPTH)],
        _normed(x) * gain @ numbers.T,
    )


def experts(random: Generator, tokens: int) -> Problem:
    """Each token goes through two of four."""
    (matrix, numbers), x = _stored(random, "Q4_K", 4 * 72), _floats(random, tokens, _DEPTH)
    chosen, matrices = random.random((tokens, 4)).argsort()[:, :2].astype(np.int32), matrix.split(4)
    expected = np.take_along_axis((x @ numbers.T).reshape(tokens, 4, -1), chosen[..., None], 1)
    return Problem(lambda x, chosen: weights.experts(x, matrices, chosen), [x, chosen], expected)


def int8_linear(random: Generator, rows: int) -> Problem:
    (x, real), (kernel, numbers) = _int8_input(random, rows, _DEPTH), _int8_weights(random, 330, _DEPTH)
    return Problem(lambda x: matmul(_real_input(x), move_axis(kernel(), 0, 1)), [x], real @ numbers.T)


def int8_convolution(random: Generator, groups: int) -> Problem:
    """3×3 on 32 channels, padded to keep its size."""
    (x, real), (kernel, numbers) = (
        _int8_input(random, 1, 32, 19, 19),
        _int8_weights(random, 32, 32 // groups, 3, 3),
    )
    padded = np.pad(real[0], [(0, 0), (1, 1), (1, 1)]).reshape(groups, -1, 21, 21)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    sums = np.einsum("gcyxij,gocij->goyx", patches, numbers.reshape(groups, -1, *numbers.shape[1:]))
    windows = [Window(size=19, kernel=3, stride=1, dilation=1, before=1, after=1, count=19)] * 2
    return Problem(
        lambda x: convolution(_real_input(x), kernel(), None, windows, groups), [x], sums.reshape(x.shape)
    )


def causal_attention(random: Generator, queries: int) -> Problem:
    """Four heads share the two of an f16 cache, which is not full."""
    query, places = _floats(random, 4, queries, 64), np.arange(150 - queries, 150, dtype=np.int32)
    keys, values = _floats(random, 2, 2, 200, 64).astype(np.float16)
    scores = query @ keys.repeat(2, 0).astype(np.float64).mT / 8
    expected = _softmax(np.where(np.arange(200) <= places[:, None], scores, -np.inf)) @ values.repeat(2, 0)
    return Problem(
        lambda q, k, v, places: attention(q, k, v, [causal_mask(places, 200)], halves=Halves.FIT),
        [query, keys, values, places],
        expected,
    )


def recurrence(random: Generator, width: int = 24) -> Problem:
    """Each step reads what other invocations wrote in the one before."""
    x, matrix = _floats(random, 50, 1, width), _floats(random, width, width) / width
    states = list(accumulate(x, lambda state, row: np.tanh(state @ matrix + row), initial=x[0] * 0))

    def program(x: Tensor) -> Tensor:
        def step(number: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            state = TANH(add(matmul(carried[0], constant(matrix)), at_step(x, number)))
            return [state], [state]

        return repeat(x.shape[0], [constant(states[0])], step, "steps")[1][0]

    return Problem(program, [x], np.stack(states[1:]))


def softmax(random: Generator) -> Problem:
    x = np.where(random.random((7, 1003)) < 0.1, -np.inf, _floats(random, 7, 1003))
    return Problem(lambda x: norms.softmax(x, -1), [x], _softmax(x.astype(np.float64)))


def integer_sums(random: Generator) -> Problem:
    """The rows are few and long, so that neighbours exchange their partial sums."""
    x = random.integers(-1000, 1000, (3, 2003), np.int32)
    return Problem(lambda x: reduction("add", x, [1]), [x], x.sum(1, keepdims=True))


def rotated_norm(random: Generator) -> Problem:
    """Each result needs its row's norm and two of its elements."""
    x, gain, (cosines, sines) = _floats(random, 5, 3, 64), _floats(random, 64), _floats(random, 2, 5, 1, 32)
    first, second = np.split(_normed(x) * gain, 2, -1)
    return Problem(
        lambda x, gain, *angles: rotate(norms.rms_norm(x, gain, -1, _EPSILON), *angles, interleaved=False),
        [x, gain, cosines, sines],
        np.concatenate([first * cosines - second * sines, second * cosines + first * sines], -1),
    )


def functions(random: Generator) -> Problem:
    def body(x: Scalar) -> Scalar:
        return x.apply("math.tanh") + x.apply("math.sin") + (x.apply("math.exp") + 1).apply("math.log")

    x = _floats(random, 5003)
    return Problem(lambda x: elementwise(body, x), [x], np.tanh(x) + np.sin(x) + np.log(np.exp(x) + 1))


def quotients(random: Generator) -> Problem:
    x, y = _floats(random, 2, 5003)
    return Problem(lambda x, y: elementwise(lambda a, b: a / b + a * b, x, y), [x, y], x / y + x * y)


def near_ties(random: Generator) -> Problem:
    """Quantizes what lies halfway between two codes, or within a rounding of that."""
    scale = np.float32(0.0371)
    x = (random.integers(-140, 140, 5003).astype(np.float32) + 0.5) * scale
    given = GivenQuantization(np.dtype(np.int8), x.shape, constant(scale))
    return Problem(lambda x: quantize(x, given, Rounding.DIVIDE), [x], np.rint(x / scale).clip(-128, 127))


def to_halves(random: Generator) -> Problem:
    """Ties, overflows and subnormals are among them."""
    x = (random.integers(-4096, 4096, 5003) * 2.0 ** random.integers(-30, 6, 5003)).astype(np.float32)
    with np.errstate(over="ignore"):
        return Problem(lambda x: cast(x, np.float16), [x], x.astype(np.float16))


def from_halves(random: Generator) -> Problem:
    """Every f16 there is."""
    x = random.permutation(1 << 16).astype(np.uint16).view(np.float16)
    return Problem(lambda x: cast(x, np.float32), [x], x)


def lookup(random: Generator) -> Problem:
    table, indices = random.integers(-(2**40), 2**40, (50, 37)), random.integers(0, 50, 21)
    return Problem(lambda table, at: add(take(table, at, 0), 1), [table, indices], table[indices] + 1)


def scatter_rows(random: Generator, dtype: type[np.generic]) -> Problem:
    """Rows of narrow elements end within a word, which they share with their neighbours."""
    x, rows = (random.integers(-99, 99, (count, 37)).astype(dtype) for count in (50, 21))
    indices, expected = random.permutation(50)[:21, None].astype(np.int32), x.copy()
    expected[indices[:, 0]] = rows
    return Problem(lambda x, at, rows: scatter(x, at, rows, [0]), [x, indices, rows], expected)


def _floats(random: Generator, *shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def _normed(x: Array) -> Array:
    return np.asarray(x / np.sqrt(np.square(x, dtype=np.float64).mean(-1, keepdims=True) + _EPSILON))


def _softmax(x: Array) -> Array:
    return np.asarray(np.exp(x) / np.exp(x).sum(-1, keepdims=True))


def _stored(random: Generator, kind: str, rows: int) -> tuple[weights.Matrix, Array]:
    """A matrix of the type F16, Q4_K or Q6_K, and the numbers that it stands for."""

    def table(low: int, high: int, run: int, *parts: int) -> Array:
        return random.integers(low, high, (rows, _DEPTH // run, *parts), np.int8)

    def spread(array: Array) -> Array:
        return array.astype(np.float64).repeat(_DEPTH // array.shape[1], 1)

    if kind == "F16":
        fields = [_floats(random, rows, _DEPTH).astype(np.float16)]
        numbers = spread(fields[0])
    elif kind == "Q6_K":
        fields = [table(-32, 32, 1), table(-128, 128, 16), table(64, 128, 256).astype(np.float16) * 2**-18]
        numbers = np.prod([*map(spread, fields)], 0)
    else:
        # The last axis of both tables has a scale and a minimum.
        codes, steps, units = table(0, 16, 1), table(0, 64, 32, 2), table(64, 128, 256, 2).astype(np.float16)
        fields = [codes, steps, units := units * np.array([2**-16, 2**-13], np.float16)]
        scales, minimums = np.moveaxis(spread(steps) * spread(units), -1, 0)
        numbers = codes * scales - minimums

    def read(chosen: Array) -> list[Array]:
        return [field[chosen].reshape(len(chosen), -1).view(np.uint8) for field in fields]

    return weights.Matrix(GGML[kind], np.arange(rows), _DEPTH, read, fields[0]), numbers


def _int8_input(random: Generator, *shape: int) -> tuple[Array, Array]:
    """Codes, and the numbers that they stand for."""
    codes = random.integers(-128, 128, shape, np.int8)
    return codes, (codes.astype(np.float64) - _INPUT_ZERO) * _INPUT_SCALE


def _real_input(codes: Tensor) -> Tensor:
    scale, zero = constant(_INPUT_SCALE, np.float32), constant(_INPUT_ZERO, np.int8)
    return dequantize(codes, GivenQuantization(codes.dtype, codes.shape, scale, zero))


def _int8_weights(random: Generator, *shape: int) -> tuple[Callable[[], Tensor], Array]:
    """What builds them, with a scale for each output, and their numbers."""
    codes = random.integers(-127, 128, shape, np.int8)
    scales = random.uniform(0.005, 0.01, shape[0]).astype(np.float32)

    def build() -> Tensor:
        given = GivenQuantization(codes.dtype, per_axis_block(shape, 0), constant(scales))
        return dequantize(constant(codes), given)

    return build, (codes.T.astype(np.float64) * scales).T
