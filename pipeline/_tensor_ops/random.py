"""Random tensors. Each element is a pure function of where and when it is drawn:

    threefry(key = the seed and the call's number, counter = its position, the op, the loops' steps)

The key is the state `random`. An op reads it through a placeholder, until `add_random_state` makes that an
argument. Only correctly rounded arithmetic follows the generator, so every device gives the same bits.
"""

import functools
import math
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import cast, compare, where, widened, widened_type
from pipeline._tensor_ops.control import step_numbers
from pipeline._tensor_ops.lines import as_position, binary_search
from pipeline._tensor_ops.loops import elementwise, tabulate
from pipeline._tensor_ops.masks import flatten
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import bitcast
from pipeline._tensor_ops.scan import scan
from pipeline._tensor_ops.tensor import Shape, Tensor, check_size, full
from pipeline._tensor_ops.threefry import threefry
from pipeline_errors import ModelError
from pipeline_ir import build
from pipeline_ir.dtypes import DType
from pipeline_ir.ranges import size_value
from pipeline_ir.sizes import Dim, most

# Gives the key, and a number that no other such op in its function has.
PLACEHOLDER = "pending.draw"

# A model's own seed for one op, in 32 bits. Ops with equal ones draw equal numbers.
Stream = int | None

_ONE, _ROOT_OF_HALF = (int(np.float32(number).view(np.int32)) for number in (1, math.sqrt(0.5)))


def uniform(shape: Shape, dtype: DType, low: float = 0, high: float = 1, stream: Stream = None) -> Tensor:
    """From `low` up to but not including `high`."""
    wide = widened_type(dtype)

    def element(words: Sequence[Scalar]) -> Scalar:
        share = _fraction(words, ml_dtypes.finfo(dtype).nmant + 1, wide)
        if (low, high) == (0, 1):
            return share.to(dtype)
        number = (share * (high - low) + low).to(dtype)
        return number.where(number.compare("ne", high), low)

    return _drawn(shape, dtype, element, stream)


def normal(
    shape: Shape, dtype: DType, mean: float = 0, deviation: float = 1, stream: Stream = None
) -> Tensor:
    """By the Box-Muller transform, in f32."""

    def element(words: Sequence[Scalar]) -> Scalar:
        radius = _square_root(_exponential(words[0]) * 2)
        standard = radius * _sine((_open_fraction(words[1]) - 0.5) * math.pi)
        return (standard.to(widened_type(dtype)) * deviation + mean).to(dtype)

    return _drawn(shape, dtype, element, stream)


def exponential(shape: Shape) -> Tensor:
    """In f32, with a mean of 1. It is never zero."""
    return _drawn(shape, np.float32, lambda words: _exponential(words[0]), None)


def integers(shape: Shape, dtype: DType, low: Dim, high: Dim) -> Tensor:
    """From `low` up to but not including `high`."""

    def element(words: Sequence[Scalar]) -> Scalar:
        first, second = (word.to(np.uint64) for word in words[:2])
        remainder = (first.binary("shl", 32) | second).binary("rem", high - low)
        return (remainder + low).to(np.int64).to(dtype)

    return _drawn(shape, dtype, element, None)


def bernoulli(probability: Tensor, shape: Shape, stream: Stream = None) -> Tensor:
    """Booleans, each true with its probability, which broadcasts to the shape."""
    probability = widened(probability)
    return compare("lt", uniform(shape, probability.dtype, stream=stream), probability)


def dropout(x: Tensor, share: Tensor, stream: Stream = None) -> tuple[Tensor, Tensor]:
    """`x` with that share of it dropped and the rest scaled up, and which elements are kept."""
    wide = widened(x)
    kept_share = elementwise(lambda dropped: dropped.like(1) - dropped, cast(share, wide.dtype))
    kept = bernoulli(kept_share, x.shape, stream)

    def element(number: Scalar, is_kept: Scalar, part: Scalar) -> Scalar:
        return (number * (part.like(1) / part).where(is_kept, 0)).to(x.dtype)

    return elementwise(element, wide, kept, kept_share, dtype=x.dtype), kept


def categorical(weights: Tensor, count: int, stream: Stream = None) -> Tensor:
    """For each row of weights, `count` int32 positions, each as likely as its weight."""
    weights, (rows, classes) = widened(weights), weights.shape
    if classes == 0:
        raise ModelError("it has no classes to draw from")
    # A scan rounds in blocks. Its running maximum rises only where there is a weight, so no zero is drawn.
    totals = scan(where(compare("gt", weights, 0), scan(weights, 1, "add"), 0), 1, "max")
    shares = uniform((rows, count), weights.dtype, stream=stream)

    def position(row: Scalar, sample: Scalar) -> Scalar:
        last = as_position(Scalar(size_value(classes - 1)))
        goal = shares.unchecked_at(row, sample) * totals.unchecked_at(row, last)

        def is_passed(probe: Scalar) -> Scalar:
            return totals.unchecked_at(row, probe).compare("le", goal)

        return binary_search(as_position(0), last, most(classes), is_passed).to(np.int32)

    return tabulate((rows, count), np.int32, position)


def _drawn(
    shape: Shape, dtype: npt.DTypeLike, element: Callable[[Sequence[Scalar]], Scalar], stream: Stream
) -> Tensor:
    """`element` makes each number from four random words."""
    if 0 in shape:
        return full(shape, 0, dtype)
    check_size(shape)
    types = [build.tensor_type([4], "i32"), build.as_type("i32")]
    state, serial = ir.Operation.create(PLACEHOLDER, types).results

    def at(*point: Scalar) -> Scalar:
        key = [Scalar(build.extract(state, [build.index(word)]), unsigned=True) for word in range(4)]
        zero, op = key[0].like(0), Scalar(serial, unsigned=True)
        origin = [op, zero, zero] if stream is None else [op.like(stream), op.like(1), zero]
        for step in step_numbers():
            origin = threefry(key, [step.unchecked_at().to(np.uint32), *origin])[:3]
        position = Scalar(flatten([index.value for index in point], shape)).to(np.uint32) if point else zero
        return element(threefry(key, [position, *origin]))

    return tabulate(shape, dtype, at)


def _fraction(words: Sequence[Scalar], bits: int, dtype: npt.DTypeLike) -> Scalar:
    """In [0, 1), of that many random bits."""
    leading = min(bits, 31)
    share = words[0].binary("shr", 32 - leading).to(np.int32).to(dtype) * 2.0**-leading
    return share if bits == leading else share + _fraction(words[1:], bits - leading, dtype) * 2.0**-leading


def _open_fraction(word: Scalar) -> Scalar:
    """An f32 in (0, 1), symmetric around its middle."""
    return _fraction([word | 1 << 8], 24, np.float32)


def _exponential(word: Scalar) -> Scalar:
    """`-log(u)`, where `u = m * 2**e` with `m` near 1, and `log(m) = 2 * atanh((m - 1) / (m + 1))`."""
    bits = bitcast(_open_fraction(word), np.int32)
    exponent = (bits - _ROOT_OF_HALF).binary("shr", 23)
    mantissa = bitcast(bits - exponent.binary("shl", 23), np.float32)
    logarithm = _odd_series((mantissa - 1) / (mantissa + 1), [2 / power for power in range(1, 10, 2)])
    return exponent.to(np.float32) * -math.log(2) - logarithm


def _square_root(x: Scalar) -> Scalar:
    """Of a positive f32. Halving its exponent gives the root to 6%, and Newton's method the rest."""
    root = bitcast(bitcast(x, np.int32).binary("shr", 1) + _ONE // 2, np.float32)
    for _ in range(3):
        root = (root + x / root) * 0.5
    return root


def _sine(angle: Scalar) -> Scalar:
    """Within a quarter turn of zero."""
    return _odd_series(angle, [(-1) ** term / math.factorial(2 * term + 1) for term in range(6)])


def _odd_series(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """The sum of each coefficient times x, x**3, x**5, ..."""
    square, (*lower, highest) = x * x, coefficients
    return functools.reduce(lambda total, term: total * square + term, reversed(lower), x.like(highest)) * x
