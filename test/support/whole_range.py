"""Floats of every size, and what the float functions should make of them."""

import math

import numpy as np

_TINY = np.finfo(np.float32).tiny
_SIZES = [
    0,
    0.1,
    0.5,
    1,
    1 + 2**-23,
    1 - 2**-24,
    2,
    3,
    4,
    88.7,
    89.3,
    1e4,
    3e5,
    1e10,
    1e30,
    3.4e38,
    _TINY,
    np.inf,
]
SPECIAL = np.float32([*_SIZES, *(-float(size) for size in _SIZES), np.nan])

_NUMPY = "acos acosh asin asinh atan atanh cbrt ceil cos cosh exp exp2 expm1 floor log log10 log1p log2"
FUNCTIONS = {
    **{name: getattr(np, name) for name in f"{_NUMPY} sin sinh sqrt tan tanh trunc".split()},
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def whole_range(count):
    """Half have any bits but a subnormal's, and half are of ordinary size."""
    random = np.random.default_rng(0)
    bits = random.integers(1 << 23, 0x7F800000, count // 2, np.uint32)
    ordinary = np.float32(10 ** random.uniform(-3, 2, count // 2))
    sizes = np.concatenate([bits.view(np.float32), ordinary])
    return np.concatenate([SPECIAL, sizes * np.float32(random.choice([-1, 1], sizes.size))])


def assert_close(name, result, function, *inputs, tolerance=1e-5):
    """Each element by itself. A device may flush a subnormal result to zero."""
    with np.errstate(all="ignore"):
        expected = function(*(array.astype(np.float64) for array in inputs)).astype(np.float32)
        close = np.isclose(result, expected, rtol=tolerance, atol=_TINY, equal_nan=True)
    wrong = [
        tuple(float(array[i]) for array in (*inputs, result, expected)) for i in np.flatnonzero(~close)[:8]
    ]
    assert not wrong, f"{name} is wrong {(~close).sum()} times, as in (inputs, got, right): {wrong}"
