"""Seeded quantized layers for `integer-ops`, with numpy's results.

PYTHONPATH=test python -m passes.random_layers COUNT [--dynamic]
"""

import argparse

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch_mlir import ir

import pipeline
from dialect_passes import DEFAULT_PASSES, IntegerOps, apply_passes
from passes.graph import Graph, Node, params
from pipeline._reference import Jit, Reference
from pipeline_ir import build, tensors
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.quantization import storage_limits
from pipeline_ir.sizes.dynamic import sizes_of
from support.integer_ops import float_products

# Each op's input, weights and result. A window slides along a capital, and its small letter is the taps.
OPS = {
    "matmul": "mk,kf,mf",
    "batch_matmul": "bmk,bkf,bmf",
    "matvec": "mk,k,m",
    "vecmat": "k,kf,f",
    "dot": "k,k,",
    "batch_matvec": "bmk,bk,bm",
    "batch_reduce_matmul": "cmk,ckf,mf",
    "mmt4d": "nkmc,gkfc,ngmf",
    "generic": "mbck,kfbc,fbm",
    "conv_1d_ncw_fcw": "ncW,fcw,nfW",
    "conv_1d_nwc_wcf": "nWc,wcf,nWf",
    "conv_2d": "HW,hw,HW",
    "conv_2d_nchw_fchw": "ncHW,fchw,nfHW",
    "conv_2d_nhwc_fhwc": "nHWc,fhwc,nHWf",
    "conv_2d_nhwc_hwcf": "nHWc,hwcf,nHWf",
    "conv_2d_ngchw_fgchw": "ngcHW,fgchw,ngfHW",
    "conv_2d_ngchw_gfchw": "ngcHW,gfchw,ngfHW",
    "conv_2d_nhwgc_gfhwc": "nHWgc,gfhwc,nHWgf",
    "conv_3d_ncdhw_fcdhw": "ncDHW,fcdhw,nfDHW",
    "conv_3d_ndhwc_dhwcf": "nDHWc,dhwcf,nDHWf",
    "depthwise_conv_1d_ncw_cw": "ngW,gw,ngW",
    "depthwise_conv_1d_nwc_wcm": "nWg,wgf,nWgf",
    "depthwise_conv_2d_nchw_chw": "ngHW,ghw,ngHW",
    "depthwise_conv_2d_nhwc_hwc": "nHWg,hwg,nHWg",
    "depthwise_conv_2d_nhwc_hwcm": "nHWg,hwgf,nHWgf",
    "depthwise_conv_3d_ncdhw_cdhw": "ngDHW,gdhw,ngDHW",
    "generic_conv": "ngcW,gfcw,ngfW",
}
SIZES = {
    "k": [8, 12],
    "m": [1, 4, 6],
    "f": [3, 4],
    "n": [1, 2],
    "d": [1, 2],
    "D": [2],
    "H": [2, 3],
    "W": [3, 4],
}


def compact(full):
    """The coarsest grid that holds the arrays."""
    steps = []
    for axis, size in enumerate(full[0].shape):
        others = tuple(n for n in range(full[0].ndim) if n != axis)
        changes = np.any([np.diff(array, axis=axis).any(axis=others) for array in full], axis=0)
        steps.append(int(np.gcd.reduce([size, *(np.flatnonzero(changes) + 1)])))
    return [array[tuple(slice(None, None, step) for step in steps)] for array in full]


class Layer:
    """DQ, views and padding, a product, a bias, an activation and perhaps Q, added to a graph."""

    def __init__(self, g, name, *, is_plain=False):
        """A plain layer has constant parameters, no blocks and a Q, so that fixed point leaves no float."""
        self.g, self.name, self.is_plain = g, name, is_plain
        self.left, self.right, self.out = OPS[name].split(",")
        letters = dict.fromkeys(OPS[name].replace(",", ""))
        self.sizes = {letter: self.pick(*SIZES.get(letter, [2, 3])) for letter in letters}
        sliding = [letter for letter in self.left if letter.isupper()]
        self.steps = {
            x: (1, 1) if name == "conv_2d" else (self.pick(1, 2), self.pick(1, 1, 2)) for x in sliding
        }
        self.has_weights = self.chance(0.75)
        self.result = self.epilogue(self.product(self.operand(self.left), self.operand(self.right)))

    def pick(self, *choices):
        return choices[self.g.random.integers(len(choices))]

    def chance(self, odds):
        return self.g.random.random() < odds

    def extent(self, letter):
        stride, dilation = self.steps.get(letter, (1, 0))
        return (self.sizes[letter] - 1) * stride + (self.sizes[letter.lower()] - 1) * dilation + 1

    def operand(self, letters):
        g, is_weights = self.g, letters is self.right and self.has_weights
        pads = [int(x in self.steps and self.extent(x) > 2 and self.chance(0.7)) for x in letters]
        shape = [self.extent(x) - 2 * pad for x, pad in zip(letters, pads, strict=True)]
        wide = ["i16", "u16"] if letters is self.left and self.has_weights else []
        storage = self.pick("i8", "i8", "u8", *(["i4", "u4"] if is_weights else wide))
        low, high = storage_limits(storage.replace("u", "i"), storage[0] == "i")
        # Scales vary along axes of the result, and in a matmul also in blocks along the sum.
        cells = [
            n if x in self.out and x.islower() and self.chance(0.5) else 1
            for x, n in zip(letters, shape, strict=True)
        ]
        if "k" in letters and not self.is_plain and self.chance(0.3):
            cells[letters.index("k")] = self.sizes["k"] // 4
        scales = g.random.uniform(0.5, 2, cells).astype(np.float32) / (high - low)
        zeros = g.random.integers(low, high + 1, self.pick(cells, [1] * len(cells)))
        zeros = np.full_like(zeros, (low + high + 1) // 2) if self.chance(0.3) else zeros
        codes = g.random.integers(low, high + 1, shape)
        codes = np.where(g.random.random(shape) < 0.2, g.random.choice([low, high], shape), codes)
        full = [np.kron(x, np.ones(np.floor_divide(shape, x.shape), x.dtype)) for x in (codes, scales, zeros)]
        x = self.viewed(full, storage, is_weights, views=self.pick(0, 1, 2))
        return g.pad(x, pads, pads) if any(pads) else x

    def viewed(self, full, storage, is_weights, views):
        """Undoes a view on the arrays, dequantizes those, and then takes the view."""
        g, shape = self.g, list(full[0].shape)
        if not views:
            return self.dequantized(*full, storage, is_weights)
        axis, kind = self.pick(*range(len(shape))), self.pick("transpose", "collapse", "expand", "slice")
        if kind == "transpose":
            order = g.random.permutation(len(shape)).tolist()
            inner = self.viewed(
                [x.transpose(np.argsort(order)) for x in full], storage, is_weights, views - 1
            )
            return g.transpose(inner, order)
        in_blocks = compact(full[1:])[0].shape[axis] not in (1, shape[axis])
        if kind == "slice" and not in_blocks:
            longer = [np.concatenate([x, x.take([0], axis)], axis) for x in full]
            inner = self.viewed([np.roll(x, 1, axis) for x in longer], storage, is_weights, 0)
            return g.slice(inner, *[slice(None)] * axis, slice(1, None))
        source = shape
        # Where it might be a `?`, no size is a block's, or a 1 that the reshape drops.
        if (
            kind == "collapse"
            and shape[axis] % 2 == 0
            and not (g.dynamic and (in_blocks or shape[axis] == 2))
        ):
            source = [*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :]]
        elif kind == "expand" and is_weights and axis:
            source = [*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :]]
        return g.reshape(self.viewed([x.reshape(source) for x in full], storage, is_weights, 0), shape)

    def dequantized(self, codes, scales, zeros, storage, is_weights):
        g, element = self.g, dtype_of(storage.replace("u", "i"))
        scales, zeros = compact([scales, zeros])
        stored = (g.constant if is_weights else g.input)(codes.astype(element))
        in_blocks = any(cells not in (1, size) for cells, size in zip(scales.shape, codes.shape, strict=True))
        if in_blocks or is_weights or self.is_plain or self.chance(0.6):
            return g.dq(stored, params(scales, zeros, storage))
        is_dynamic, g.dynamic = g.dynamic, False
        tables = [g.input(scales), g.input(zeros.astype(element))]
        g.dynamic = is_dynamic

        def body(code, scale, zero):
            code, zero = (build.convert(x, "f32", signed=storage[0] == "i") for x in (code, zero))
            return build.apply("arith.mulf", build.apply("arith.subf", code, zero), scale)

        value = build.elementwise([stored.value, *(table.value for table in tables)], "f32", body)
        return Node(value, (codes - zeros).astype(np.float32) * scales)

    def product(self, left, right):
        windows, taps = left.array.astype(np.float64), "".join(self.steps).lower()
        for letter, (stride, dilation) in self.steps.items():
            axis, reach = self.left.index(letter), (self.sizes[letter.lower()] - 1) * dilation + 1
            windows = sliding_window_view(windows, reach, axis)[..., ::dilation]
            windows = windows[(slice(None),) * axis + (slice(None, None, stride),)]
        sums = np.einsum(f"{self.left}{taps},{self.right}->{self.out}", windows, right.array)
        given = zip(self.right + self.left, [*sizes_of(right.value), *sizes_of(left.value)], strict=True)
        sizes = dict(given) | {letter: self.sizes[letter] for letter in self.steps}
        shape = [sizes[letter] for letter in self.out]
        start = build.fill(shape, build.scalar(0, "f32"))
        if self.out and isinstance(shape[-1], int) and self.chance(0.4):
            bias = self.g.constant(self.g.random.normal(0, 0.3, shape[-1]).astype(np.float32))
            start, sums = tensors.broadcast(bias.value, shape, range(len(shape) - 1)), sums + bias.array
        return Node(self.op([left.value, right.value], start), np.asarray(sums, np.float32))

    def op(self, inputs, start):
        def body(x, w, total):
            return build.apply("arith.addf", total, build.apply("arith.mulf", x, w))

        if self.name.startswith("generic"):
            loops = {letter: ir.AffineDimExpr.get(n) for n, letter in enumerate(self.sizes)}
            slides = {x: loops[x] * a + loops[x.lower()] * b for x, (a, b) in self.steps.items()}
            maps = [
                [(loops | slides)[x] for x in self.left],
                *([loops[x] for x in y] for y in (self.right, self.out)),
            ]
            kinds = ["parallel" if letter in self.out else "reduction" for letter in loops]
            return build.generic(inputs, [start], maps, body, kinds)[0]
        steps = zip(("strides", "dilations"), zip(*self.steps.values(), strict=True), strict=False)
        attributes = {
            name: ir.DenseElementsAttr.get(np.int64(x)) for name, x in steps if self.name != "conv_2d"
        }
        return build.structured(f"linalg.{self.name}", inputs, [start], body, attributes).result

    def added(self, x, y):
        value = build.elementwise([x.value, y.value], "f32", lambda *pair: build.apply("arith.addf", *pair))
        return Node(value, np.asarray(x.array + y.array))

    def epilogue(self, x):
        g = self.g
        if x.shape and self.chance(0.3):
            x = g.transpose(x, list(range(len(x.shape)))[::-1])
        if x.shape and x.value.type.shape[-1] > 0 and self.chance(0.5):
            x = self.added(x, g.constant(g.random.normal(0, 0.3, x.shape[-1]).astype(np.float32)))
        if x.value.type.has_static_shape and self.chance(0.2):
            is_dynamic, g.dynamic = g.dynamic, False
            x, g.dynamic = self.added(x, g.dq(g.codes(*x.shape), params(0.004, 5))), is_dynamic
        x = self.pick(lambda: x, lambda: g.clamp(x), lambda: g.clamp(x, -0.25, 0.5))()
        if not self.is_plain and self.chance(0.25):
            return x
        storage = self.pick("i8", "i8", "u8", "i16")
        low, high = storage_limits(storage.replace("u", "i"), storage[0] == "i")
        cells = [*[1] * (len(x.shape) - 1), x.shape[-1]] if x.shape and self.chance(0.3) else []
        scales = g.random.uniform(1, 3, cells) * max(np.abs(x.array).max(), 0.1) / (high - low)
        return g.q(x, params(scales, g.random.integers(low, (low + high) // 2, cells), storage))


def layers(names, seed, *, dynamic=False, is_plain=False):
    with Graph(seed=seed, dynamic=dynamic) as g:
        g.finish(*(Layer(g, name, is_plain=is_plain).result for name in names))
    return g


def in_integers(g, *, fixed_point, optimize=True):
    """By way of text, so that each named op has the body that upstream gives it."""
    remarks = apply_passes(g.module, [*(DEFAULT_PASSES if optimize else ()), IntegerOps(fixed_point)])
    module = ir.Module.parse(str(g.module), g.context)
    assert not float_products(module), [remark.message for remark in remarks if not remark.fired]
    return module


def on_reference(module, g, jit):
    shapes = {f"arg{n}": array.shape for n, array in enumerate(g.inputs)}
    return Reference(pipeline.lower(module, "imported", shapes=shapes) if g.dynamic else module, jit).run(
        g.inputs
    )


def assert_within_a_code(results, expected):
    wrong = total = 0
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)
        else:
            # Unsigned codes arrive as signed ones, whose difference wraps.
            off = np.abs(np.subtract(result, wanted).astype(np.int32))
            assert off.max() <= 1, (result, wanted)
            wrong, total = wrong + off.sum(), total + off.size
    assert wrong <= 2 + total // 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true")
    options, jit = parser.parse_args(), Jit()
    for seed in range(options.first, options.first + options.count):
        print(seed, name := list(OPS)[seed % len(OPS)], flush=True)
        g = layers([name], seed, dynamic=options.dynamic)
        module = in_integers(g, fixed_point=seed % 2 == 1, optimize=seed % 5 > 1)
        assert_within_a_code(on_reference(module, g, jit), g.expected)


if __name__ == "__main__":
    main()
