"""The short forms of a quantize and of a division give the codes and the quotients that numpy does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from backend.harness import compiled, module_of, run
from backend.targets import opcodes
from pipeline_ir import build, casts
from pipeline_ir.casts import Rounding
from pipeline_ir.quantization import Quantization
from support.marks import repeats
from support.tools import validate_shaders

SPECIALS = np.float32([0, -0.0, np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-30, -1e-30])
TARGETS = repeats(["portable", "nvidia"], quick=["nvidia"])


def near_ties(scales, most=260):
    """For each scale, the floats around each of its multiples of 0.5."""
    halves = np.arange(1, 2 * most + 1) / 2
    middles = (np.float64(scales).reshape(-1, 1) * np.concatenate([halves, -halves])).astype("f4")
    return (middles.view("i4")[..., None] + np.arange(-3, 4, dtype="i4")).view("f4").reshape(len(middles), -1)


def saturated(codes, dtype):
    limits = np.iinfo(dtype)
    return np.fmin(np.fmax(codes, limits.min), limits.max).astype(dtype)


def is_short(artifact):
    """The general division compares exponents as unsigned integers."""
    return not any(opcodes(shader)["OpULessThan"] for shader in artifact.shaders)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rounding", Rounding)
@np.errstate(all="ignore")
def test_a_static_quantize(target, rounding, disguised):
    cases = [(0.02, -3, "i1"), (1 - 2**-24, 255, "u1"), (0.1, -128, "i1"), (0.25, 7, "u1"), (3e-25, 0, "i1")]
    cases += [(0.0037, -301, "i2")]
    inputs = [np.concatenate([near_ties(np.float32(scale))[0], SPECIALS]) for scale, *_ in cases]
    expected = []
    for x, (scale, zero, dtype) in zip(inputs, cases, strict=True):
        scaled = x * (1 / np.float32(scale)) if rounding is Rounding.RECIPROCAL else x / np.float32(scale)
        codes = np.rint(scaled + zero) if rounding is Rounding.ZERO_FIRST else np.rint(scaled) + zero
        if rounding is Rounding.TIES_AWAY:
            codes = np.trunc(np.float64(scaled) + np.copysign(0.5, scaled)) + zero
        expected.append(saturated(codes, dtype))

    def quantize(x, scale, zero, dtype):
        storage, scale = f"i{8 * int(dtype[1])}", np.array(np.float32(scale), "f8")
        static = Quantization.make(storage, scale, np.array(zero), signed=dtype[0] == "i")
        return casts.quantize(x, static, rounding=rounding)

    module = module_of(lambda *xs: [quantize(x, *case) for x, case in zip(xs, cases, strict=True)], *inputs)
    for result, codes in zip(
        run(compiled(module, target), *inputs, device=disguised()), expected, strict=True
    ):
        assert_array_equal(result.view(codes.dtype), codes)


@pytest.mark.parametrize("target", TARGETS)
@np.errstate(all="ignore")
def test_a_scale_and_a_zero_point_that_come_at_run_time(target, disguised):
    random = np.random.default_rng(0)
    # The hardest mantissas are next to a multiple of a large power of two.
    mantissas = (random.integers(0, 1 << 8, 150) << 15) + random.integers(-2, 3, 150)
    mantissas = np.concatenate([mantissas, [-1, 0, 1], random.integers(0, 1 << 23, 50)])
    scales = (mantissas + (random.integers(3, 245, mantissas.size) << 23)).astype("i4").view("f4")
    scales *= random.choice(np.float32([-1, 1]), scales.shape)
    x = near_ties(scales)
    pairs = np.float32(np.meshgrid(SPECIALS, [*SPECIALS[:5], 1.3, -1e37, 2e-38])).reshape(2, -1)
    x, scales = np.concatenate([[x.ravel(), scales.repeat(x.shape[1])], pairs], 1)
    zeros = random.integers(-128, 128, x.size, np.int8)

    def formula(x, scale, zero):
        x = build.apply("math.roundeven", build.apply("arith.divf", x, scale))
        x = build.apply("arith.addf", x, build.convert(zero, "f32"))
        x = build.apply("arith.maxnumf", x, build.scalar(-128, "f32"))
        return build.convert(build.apply("arith.minnumf", x, build.scalar(127, "f32")), "i8")

    artifact = compiled(module_of(lambda *xs: build.elementwise(xs, "i8", formula), x, scales, zeros), target)
    validate_shaders(artifact.shaders)
    assert is_short(artifact)
    codes = run(artifact, x, scales, zeros, device=disguised())
    assert_array_equal(codes, saturated(np.rint(x / scales) + zeros, "i1"))


@pytest.mark.parametrize("target", TARGETS)
def test_a_quotient_by_a_short_constant_is_correctly_rounded(target, disguised):
    random, divisors = np.random.default_rng(0), np.float32([3, 6, -49, 127, 255, 1.5, 3136])
    x = random.integers(14 << 23, 255 << 23, 200_000, np.int32).view("f4")
    x = np.concatenate([x * random.choice(np.float32([-1, 1]), x.shape), SPECIALS])

    def divided(x, divisor):
        return build.elementwise(
            [x], "f32", lambda x: build.apply("arith.divf", x, build.scalar(divisor, "f32"))
        )

    # Of one shape, they would share a kernel that reads its divisor from a table.
    inputs = [x[n:] for n in range(len(divisors))]
    artifact = compiled(module_of(lambda *xs: list(map(divided, xs, divisors.tolist())), *inputs), target)
    assert is_short(artifact)
    for result, x, divisor in zip(run(artifact, *inputs, device=disguised()), inputs, divisors, strict=True):
        assert_array_equal(result.view("i4"), (x / divisor).view("i4"))
