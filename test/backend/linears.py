"""A quantized linear in plain arithmetic, with numpy's answer."""

from dataclasses import dataclass

import numpy as np

from backend.harness import compiled, module_of, run, target_of
from pipeline_ir import build, tensors
from pipeline_ir.constants import make_constant
from support.tools import validate_shaders

X_SCALE, X_ZERO = 1 / 64, -3


@dataclass(frozen=True)
class Scheme:
    bits: int = 8
    scales: str = "channel"
    asymmetric: bool = False
    quantized_input: bool = False
    group: int = 32

    @property
    def kind(self):
        return f"linear_w{self.bits}" + ("a8" if self.quantized_input else "")


SCHEMES = {
    "w8": Scheme(),
    "w8 per tensor": Scheme(scales="tensor"),
    "w8 asymmetric": Scheme(asymmetric=True),
    "w4": Scheme(4, "group"),
    "w4 asymmetric": Scheme(4, "group", asymmetric=True),
    "w2": Scheme(2, "group"),
    "w8a8": Scheme(quantized_input=True),
    "w8a8 asymmetric": Scheme(asymmetric=True, quantized_input=True),
    "w4a8": Scheme(4, "group", quantized_input=True),
}


class Linear:
    """`x @ w.T + bias`, where `x` has the leading dimensions `rows`."""

    def __init__(self, scheme, rows, k, n):
        self.scheme = scheme = SCHEMES.get(scheme, scheme)
        random, half = np.random.default_rng(0), 1 << scheme.bits - 1
        groups = -(-k // scheme.group) if scheme.scales == "group" else 1
        k = groups * scheme.group if scheme.scales == "group" else k
        self.codes = random.integers(-half, half, (n, groups, k // groups), np.int8)
        table = (1 if scheme.scales == "tensor" else n, groups, 1)
        self.scales = np.broadcast_to(random.uniform(0.5, 1, table).astype("f4") / half, (n, groups, 1))
        self.zeros = random.integers(-half, half, (n, groups, 1), np.int8) * np.int8(scheme.asymmetric)
        self.bias = random.normal(size=n).astype("f4")
        levels = np.random.default_rng(1).integers(-128, 128, (*np.atleast_1d(rows), k), np.int8)
        self._real = (levels.astype("f4") - X_ZERO) * np.float32(X_SCALE)
        self.x = levels if scheme.quantized_input else self._real

    def expected(self):
        parts = np.array_split(np.arange(len(self.codes)), self.codes.size >> 22 or 1)
        weights = (
            ((self.codes[x].astype("f8") - self.zeros[x]) * self.scales[x]).reshape(len(x), -1) for x in parts
        )
        return np.concatenate([self._real @ matrix.T for matrix in weights], -1) + self.bias

    def module(self):
        return module_of(self.apply, self.x)

    def apply(self, x):
        if self.scheme.quantized_input:
            x = build.elementwise(
                [x], "f32", lambda q: dequantize(q, build.scalar(X_ZERO, "i8"), build.scalar(X_SCALE, "f32"))
            )
        tables = [make_constant(array) for array in (self.codes, self.zeros[..., 0], self.scales[..., 0])]
        maps = [[0, 1, 2], [0, 1], [0, 1], [0, 1, 2]]
        (w,) = build.generic(
            tables, [build.empty(self.codes.shape, "f32")], maps, lambda *args: dequantize(*args[:3])
        )
        rows, n = x.type.shape[:-1], len(self.codes)
        w, m = tensors.reshape(w, [n, x.type.shape[-1]]), list(range(len(rows)))
        bias = tensors.broadcast(make_constant(self.bias), [*rows, n], m)
        maps = [[*m, len(m) + 1], [len(m), len(m) + 1], [*m, len(m)]]
        iterators = ["parallel"] * (len(m) + 1) + ["reduction"]
        return build.generic([x, w], [bias], maps, multiply_add, iterators)[0]


def dequantize(code, zero, scale):
    return build.apply(
        "arith.mulf", build.apply("arith.subf", build.convert(code, "f32"), build.convert(zero, "f32")), scale
    )


def multiply_add(x, w, total):
    return build.apply("arith.addf", total, build.apply("arith.mulf", x, w))


def check(linear, device, config=None, target=None, tolerance=1e-5, **options):
    artifact = compiled(linear.module(), target or target_of(device), config, **options)
    validate_shaders(artifact.shaders, "cooperative_matrix" in artifact.manifest.features)
    result, expected = run(artifact, linear.x, device=device), linear.expected()
    assert np.abs(result - expected).max() <= tolerance * max(1, np.abs(expected).max())
    return artifact
