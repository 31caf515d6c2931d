"""The steps of a random quantized program. Each takes a float tensor and gives another.

Inputs and scales are small multiples of powers of two. So sums are exact in any order, ties are common, and
nearly every result must equal ONNX Runtime's bit for bit.
"""

import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

BYTES = (np.uint8, np.int8)
NIBBLES = (ml_dtypes.uint4, ml_dtypes.int4)
STORAGE = (*BYTES, *BYTES, *NIBBLES, *NIBBLES, np.uint16, np.int16, ml_dtypes.uint2, ml_dtypes.int2)


class UnfitError(Exception):
    """The step cannot take this tensor."""


@dataclass(frozen=True)
class Value:
    name: str
    # For each axis, its size in each of the calls.
    sizes: list
    # Its numbers have so few bits that a sum of their products is exact.
    is_coarse: bool = True
    # How far ONNX Runtime may be from it. Nothing quantizes it again, since that would amplify the error.
    tolerance: float = 0.0

    @property
    def rank(self):
        return len(self.sizes)

    def fixed(self, axis):
        """The size of an axis that has no range, or else None."""
        return int(self.sizes[axis][0]) if len(set(self.sizes[axis])) == 1 else None

    def became(self, name, sizes=None, **changes):
        sizes = self.sizes if sizes is None else sizes
        return replace(self, name=name, sizes=[size + 0 * self.sizes[0] for size in sizes], **changes)

    def with_size(self, axis, *sizes):
        return [*self.sizes[: axis % self.rank], *sizes, *self.sizes[axis % self.rank + 1 :]]


def require(condition):
    if not condition:
        raise UnfitError


class Steps:
    def __init__(self, graph, random):
        self.g, self.random = graph, random

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def axis(self, x):
        return int(self.random.integers(x.rank))

    def size(self, x, axis):
        return self.g.Gather(self.g.Shape(x.name), [axis])

    def codes(self, dtype, *shape):
        """Those of int8 have 7 bits: without VNNI, ONNX Runtime saturates the sums of larger ones."""
        limits = ml_dtypes.iinfo(dtype)
        low, high = (-64, 63) if dtype == np.int8 else (limits.min, limits.max)
        return np.asarray(self.random.integers(low, high + 1, shape)).astype(dtype)

    def zeros(self, dtype, *shape):
        limits = ml_dtypes.iinfo(dtype)
        middle = (limits.min + limits.max + 1) // 2
        return np.asarray(middle + self.random.integers(-1, 2, shape)).astype(dtype)

    def scales(self, dtype, *shape, span=4):
        """The codes cover about -span..span."""
        step = span / 2 ** (ml_dtypes.iinfo(dtype).bits - 1)
        return np.asarray(step * 2.0 ** self.random.integers(-1, 2, shape), np.float32)

    def parameters(self, dtype, *shape, span=4):
        return self.scales(dtype, *shape, span=span), self.zeros(dtype, *shape)

    def quantized(self, x, dtype):
        """The codes, their scale and their zero point."""
        parameters = self.parameters(dtype)
        return self.g.QuantizeLinear(x.name, *parameters), *parameters

    def with_fixed_last_axis(self, x):
        fixed = [axis for axis in range(x.rank) if x.fixed(axis)]
        require(fixed)
        if fixed[-1] == x.rank - 1:
            return x
        order = [*(axis for axis in range(x.rank) if axis != fixed[-1]), fixed[-1]]
        return x.became(self.g.Transpose(x.name, perm=order), [x.sizes[axis] for axis in order])

    def as_image(self, x):
        """With a fixed number of channels."""
        require(x.rank in (3, 4))
        x = self.with_fixed_last_axis(x)
        order = [0, x.rank - 1, *range(1, x.rank - 1)]
        return x.became(self.g.Transpose(x.name, perm=order), [x.sizes[axis] for axis in order])

    def as_matrix(self, x):
        x = self.with_fixed_last_axis(x)
        return x.became(self.g.Flatten(x.name, axis=-1), [math.prod(x.sizes[:-1]), x.sizes[-1]])

    # Ops that only move elements. They take codes too.

    def transpose(self, x):
        order = self.random.permutation(x.rank).tolist()
        return x.became(self.g.Transpose(x.name, perm=order), [x.sizes[axis] for axis in order])

    def merge(self, x):
        require(x.rank > 1)
        axis = int(self.random.integers(x.rank - 1))
        after = [self.size(x, later) for later in range(axis + 2, x.rank)]
        shape = self.g.Concat([0] * axis + [-1], *after, axis=0)
        sizes = [*x.sizes[:axis], x.sizes[axis] * x.sizes[axis + 1], *x.sizes[axis + 2 :]]
        return x.became(self.g.Reshape(x.name, shape), sizes)

    def unmerge(self, x):
        axis, factor = self.axis(x), self.pick(1, 2, 4, 8)
        require(x.rank < 5 and (x.fixed(axis) or 1) % factor == 0)
        after = [self.size(x, later) for later in range(axis + 1, x.rank)]
        shape = self.g.Concat([0] * axis + [-1, factor], *after, axis=0)
        return x.became(self.g.Reshape(x.name, shape), x.with_size(axis, x.sizes[axis] // factor, factor))

    def slice(self, x):
        axis, end = self.axis(x), 2**62
        part = self.pick(
            *((1, end, 1), (0, -1, 1), (0, end, 2), (1, end, 3), (-2, end, 1), (0, 5, 1), (-1, -end, -1))
        )
        size = np.array([len(range(length)[slice(*part)]) for length in x.sizes[axis]])
        require(size.min() > 0 and (x.fixed(axis) or len(set(size)) > 1))
        start, stop, step = ([number] for number in part)
        return x.became(self.g.Slice(x.name, start, stop, [axis], step), x.with_size(axis, size))

    def concat(self, x):
        axis = self.axis(x)
        first = self.g.Slice(x.name, [0], [1], [axis])
        other, more = self.pick((x.name, x.sizes[axis]), (first, 1))
        parts = self.pick((x.name, other), (other, x.name))
        return x.became(self.g.Concat(*parts, axis=axis), x.with_size(axis, x.sizes[axis] + more))

    def pad(self, x):
        axis, amounts = self.axis(x), self.random.integers(0, 3, 2)
        padded = self.g.Pad(x.name, amounts, None, [axis], mode=self.pick("constant", "constant", "edge"))
        return x.became(padded, x.with_size(axis, x.sizes[axis] + amounts.sum()))

    def select(self, x):
        axis = self.axis(x)
        indices = self.pick(np.int64(-1), np.int64([0, -1, 0]))
        require(x.rank > 1)
        return x.became(self.g.Gather(x.name, indices, axis=axis), x.with_size(axis, *indices.shape))

    def tile(self, x):
        axis = self.axis(x)
        repeats = [2 if other == axis else 1 for other in range(x.rank)]
        return x.became(self.g.Tile(x.name, repeats), x.with_size(axis, 2 * x.sizes[axis]))

    def move(self, x):
        return self.pick(
            *(self.transpose, self.transpose, self.merge, self.merge, self.unmerge, self.unmerge),
            *(self.slice, self.concat, self.pad, self.select, self.tile),
        )(x)

    def clamp(self, x):
        clipped = self.g.Clip(x.name, np.float32(-1.5), np.float32(2))
        return x.became(self.pick(clipped, self.g.Relu(x.name)))

    # QuantizeLinear and DequantizeLinear.

    def computed_parameters(self, like, dtype):
        """Scales and zero points that depend on the data."""
        signs = self.g.Greater(like, np.float32(0))
        scale, zero = self.parameters(dtype)
        offsets = self.g.Where(signs, np.float32(0), np.float32(-1))
        scales = self.g.Where(signs, scale, scale * 2)
        return scales, self.g.QuantizeLinear(offsets, np.float32(1), zero)

    def pair(self, x, dtype, scale, zero, **layout):
        if self.pick(True, False, False):
            zero, storage = None, {"output_dtype": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
        else:
            storage = {}
        codes = self.g.QuantizeLinear(x.name, scale, zero, **layout, **storage)
        result = self.g.DequantizeLinear(codes, scale, zero, **layout)
        return x.became(result, is_coarse=ml_dtypes.iinfo(dtype).bits <= 8)

    def per_tensor(self, x):
        dtype = self.pick(*STORAGE)
        if self.pick(True, False):
            return self.pair(x, dtype, *self.parameters(dtype))
        return self.pair(x, dtype, *self.computed_parameters(self.g.ReduceMin(x.name, keepdims=0), dtype))

    def per_axis(self, x):
        dtype, axis = self.pick(*STORAGE), self.axis(x)
        if x.fixed(axis) and self.pick(True, True, False):
            return self.pair(x, dtype, *self.parameters(dtype, x.fixed(axis)), axis=axis)
        if self.pick(True, False):
            table = self.scales(dtype, x.sizes[axis].max())
            scale = self.g.Slice(table, [0], self.size(x, axis))
            return self.pair(x, dtype, scale, self.computed_parameters(scale, dtype)[1], axis=axis)
        others = np.int64([other for other in range(x.rank) if other != axis])
        line = self.g.ReduceMax(x.name, others, keepdims=0, noop_with_empty_axes=1)
        return self.pair(x, dtype, *self.computed_parameters(line, dtype), axis=axis - x.rank)

    def blocked(self, x):
        dtype, axis, block = self.pick(*STORAGE), self.axis(x), self.pick(2, 3, 4, 8, 16, 32)
        # ONNX Runtime takes a single scale for a scalar, and then refuses a block size.
        require(x.rank > 1)
        firsts = self.g.Slice(x.name, [0], [2**62], [axis], [block])
        return self.pair(x, dtype, *self.computed_parameters(firsts, dtype), axis=axis, block_size=block)

    def moved_codes(self, x):
        codes, scale, zero = self.quantized(x, dtype := self.pick(*BYTES))
        moved = x.became(codes)
        for _ in range(self.pick(1, 2, 3)):
            moved = self.move(moved)
        axis = self.axis(moved)
        if moved.fixed(axis) and self.pick(True, False):
            scale, zero = self.parameters(dtype, moved.fixed(axis))
        return moved.became(self.g.DequantizeLinear(moved.name, scale, zero, axis=axis), is_coarse=True)

    def float8(self, x):
        storage, axis = self.pick(TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2), self.axis(x)
        others = np.int64([other for other in range(x.rank) if other != axis])
        line = self.g.ReduceMax(x.name, others, keepdims=0, noop_with_empty_axes=1)
        scale = self.pick(np.float32(0.25), self.computed_parameters(line, np.int8)[0])
        codes = self.g.QuantizeLinear(x.name, scale, axis=axis, output_dtype=storage)
        return x.became(self.g.DequantizeLinear(codes, scale, axis=axis))

    def half_scales(self, x):
        """The division is rounded to f16."""
        require(x.rank > 1)
        dtype, axis, block = self.pick(*BYTES, *NIBBLES), self.axis(x), self.pick(2, 8, 32)
        scales, zeros = self.computed_parameters(self.g.Slice(x.name, [0], [2**62], [axis], [block]), dtype)
        halves = self.g.Cast(self.g.Mul(scales, np.float32(0.8125)), to=TensorProto.FLOAT16)
        codes = self.g.QuantizeLinear(x.name, halves, zeros, axis=axis, block_size=block)
        return x.became(
            self.g.DequantizeLinear(codes, scales, zeros, axis=axis, block_size=block), is_coarse=True
        )

    def dynamic(self, x):
        codes, scale, zero = self.g.DynamicQuantizeLinear(x.name, outputs=3)
        moved = self.move(x.became(codes))
        return moved.became(self.g.DequantizeLinear(moved.name, scale, zero), is_coarse=False)

    def weights(self, *shape, span=0.5):
        """Dequantized, with scales for the tensor, for an axis or for blocks."""
        dtype, axis = self.pick(*BYTES, *NIBBLES), int(self.random.integers(len(shape)))
        block = self.pick(4, 16, 32)
        grid = [-(-size // block) if n == axis else size for n, size in enumerate(shape)]
        scales, layout = self.pick(((), {}), (shape[axis : axis + 1], {}), (grid, {"block_size": block}))
        parameters = self.parameters(dtype, *scales, span=span)
        return self.g.DequantizeLinear(self.codes(dtype, *shape), *parameters, axis=axis, **layout)

    def summed(self, x, name, sizes):
        return x.became(name, sizes, is_coarse=False, tolerance=0.0 if x.is_coarse else 1e-4)

    def linear(self, x):
        x, columns = self.with_fixed_last_axis(x), self.pick(5, 8, 32)
        product = self.g.MatMul(x.name, self.weights(x.fixed(-1), columns))
        return self.summed(x, product, x.with_size(-1, columns))

    def weights_along_a_range(self, x):
        """As many rows of a table as the last axis is long."""
        table = self.weights(int(x.sizes[-1].max()) + 3, 8)
        rows = self.g.Slice(table, [0], self.size(x, x.rank - 1))
        return self.summed(x, self.g.MatMul(x.name, rows), x.with_size(-1, 8))

    def codes_along_a_range(self, x):
        """As many rows of codes and scales as the last axis is long."""
        dtype, length, block = self.pick(*BYTES), self.size(x, x.rank - 1), self.pick(2, 8)
        rows, axis = int(x.sizes[-1].max()), self.pick(0, 1)
        cells = self.g.Div(self.g.Add(length, [block - 1]), [block]) if axis == 0 else length
        codes = self.g.Slice(self.codes(dtype, rows, 16), [0], length)
        tables = self.parameters(dtype, rows, 16 if axis == 0 else 16 // block, span=0.5)
        parameters = (self.g.Slice(table, [0], cells) for table in tables)
        weights = self.g.DequantizeLinear(codes, *parameters, axis=axis, block_size=block)
        return self.summed(x, self.g.MatMul(x.name, weights), x.with_size(-1, 16))

    def window(self, x):
        """The shape of a convolution's weights, its attributes, and the sizes of its result."""
        channels, spatial, taps, stride = x.fixed(1), x.rank - 2, self.pick(1, 3), self.pick(1, 1, 2)
        groups, filters = self.pick((1, 4), (1, 8), (channels, channels))
        attributes = {"group": groups, "strides": [stride] * spatial, "pads": [taps // 2] * 2 * spatial}
        sizes = [x.sizes[0], filters, *((size - 1) // stride + 1 for size in x.sizes[2:])]
        require(all(x.fixed(axis) or len(set(sizes[axis])) > 1 for axis in range(2, x.rank)))
        return (filters, channels // groups, *[taps] * spatial), attributes, sizes

    def convolution(self, x):
        shape, attributes, sizes = self.window(x := self.as_image(x))
        return self.summed(x, self.g.Conv(x.name, self.weights(*shape), **attributes), sizes)

    # Packed weights, and gathers.

    def n_bits(self, x):
        x, columns = self.with_fixed_last_axis(x), self.pick(3, 8, 32)
        bits, block = self.pick(2, 4, 4, 8), self.pick(16, 32)
        blocks = -(-x.fixed(-1) // block)
        codes = self.codes(np.uint8, columns, blocks, block * bits // 8)
        scales = self.scales(np.uint8, columns, blocks, span=2 ** (7 - bits))
        zeros = self.pick(None, self.codes(np.uint8, columns, -(-blocks * bits // 8)))
        bias = self.pick(None, self.codes(np.int8, columns).astype(np.float32) / 64)
        layout = {"K": x.fixed(-1), "N": columns, "bits": bits, "block_size": block}
        product = self.g.microsoft("MatMulNBits", x.name, codes, scales, zeros, None, bias, **layout)
        return self.summed(x, product, x.with_size(-1, columns))

    def indices(self, x, count):
        """One for each line of the last axis. Some count from the back."""
        require(1 < x.rank < 5)
        places = self.g.Mod(self.g.ArgMax(x.name, axis=-1, keepdims=0), np.int64(count))
        return self.g.Cast(
            self.g.Sub(places, np.int64(2)), to=self.pick(TensorProto.INT32, TensorProto.INT64)
        )

    def block_gather(self, x):
        rows, width, block = self.pick(7, 40), self.pick(16, 48, 64), self.pick(16, 32)
        dtype, shape = self.pick(np.uint8, *NIBBLES), [rows, width]
        axis, blocked = (0, 1) if dtype == np.uint8 else (self.pick(0, 0, 1), self.pick(0, 1, 1))
        grid = [-(-size // block) if n == blocked else size for n, size in enumerate(shape)]
        layout = {"gather_axis": axis, "quantize_axis": blocked, "block_size": block}
        if dtype == np.uint8:
            layout["bits"] = bits = self.pick(4, 8)
            codes = self.codes(dtype, rows, width * bits // 8)
            zeros = self.codes(dtype, rows, -(-grid[1] * bits // 8))
        else:
            bits, codes, zeros = 4, self.codes(dtype, *shape), self.zeros(dtype, *grid)
        scales = self.scales(np.uint8, *grid, span=2 ** (9 - bits))
        operands = (codes, self.indices(x, shape[axis]), scales, self.pick(None, zeros))
        found = self.g.microsoft("GatherBlockQuantized", *operands, **layout)
        return x.became(found, [*shape[:axis], *x.sizes[:-1], *shape[axis + 1 :]], is_coarse=True)

    def gather(self, x):
        shape, axis = [self.pick(7, 40), self.pick(8, 48)], self.pick(0, 0, 1)
        found = self.g.Gather(self.weights(*shape, span=2), self.indices(x, shape[axis]), axis=axis)
        return x.became(found, [*shape[:axis], *x.sizes[:-1], *shape[axis + 1 :]], is_coarse=True)

    def gather_codes(self, x):
        dtype, width, block = self.pick(*BYTES), self.pick(8, 20, 32), self.pick(8, 16)
        tables = (self.codes(dtype, 9, width), *self.parameters(dtype, 9, -(-width // block)))
        indices = self.indices(x, 9)
        rows = (self.g.Gather(table, indices) for table in tables)
        found = self.g.DequantizeLinear(*rows, axis=-1, block_size=block)
        return x.became(found, x.with_size(-1, width), is_coarse=True)

    # The operator form.

    def integer_weights(self, *shape, channels):
        dtype = self.pick(*BYTES)
        return self.codes(dtype, *shape), *self.parameters(dtype, *self.pick((), (channels,)), span=0.5)

    def from_sums(self, x, sums, sizes):
        floats = self.g.Mul(self.g.Cast(sums, to=TensorProto.FLOAT), np.float32(2**-13))
        return x.became(floats, sizes, is_coarse=False)

    def from_codes(self, x, codes, parameters, sizes=None, *, codes_off=0):
        floats = self.g.DequantizeLinear(codes, *parameters)
        return x.became(floats, sizes, is_coarse=True, tolerance=codes_off * float(parameters[0]))

    def integer_matmul(self, x):
        x, columns = self.with_fixed_last_axis(x), self.pick(5, 8, 32)
        codes, _, zero = self.quantized(x, np.uint8)
        if self.pick(True, False):
            codes, _, zero = self.g.DynamicQuantizeLinear(x.name, outputs=3)
        weights, _, origins = self.integer_weights(x.fixed(-1), columns, channels=columns)
        sums = self.g.MatMulInteger(codes, weights, zero, origins)
        return self.from_sums(x, sums, x.with_size(-1, columns))

    def qlinear_matmul(self, x):
        x, columns, out = self.with_fixed_last_axis(x), self.pick(5, 8, 32), self.parameters(np.uint8)
        weights = self.integer_weights(x.fixed(-1), columns, channels=columns)
        product = self.g.QLinearMatMul(*self.quantized(x, np.uint8), *weights, *out)
        return self.from_codes(x, product, out, x.with_size(-1, columns))

    def gram_matrix(self, x):
        """Both operands are activations, and the sum may run along a range."""
        require(x.rank > 1)
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        left, (codes, scale, zero) = self.quantized(x, np.uint8), self.quantized(x, np.uint8)
        turned, sizes = self.g.Transpose(codes, perm=order), x.with_size(-1, x.sizes[-2])
        out = self.parameters(np.uint8, span=32)
        form = self.pick("MatMulInteger", "QLinearMatMul", "MatMul")
        if form == "MatMulInteger":
            return self.from_sums(x, self.g.MatMulInteger(left[0], turned, left[2], zero), sizes)
        if form == "QLinearMatMul":
            return self.from_codes(x, self.g.QLinearMatMul(*left, turned, scale, zero, *out), out, sizes)
        product = self.g.MatMul(self.g.DequantizeLinear(*left), self.g.DequantizeLinear(turned, scale, zero))
        return self.from_codes(x, self.g.QuantizeLinear(product, *out), out, sizes)

    def qgemm(self, x):
        x, columns, out = self.as_matrix(x), self.pick(5, 8, 32), self.parameters(np.uint8)
        weights = self.integer_weights(columns, x.fixed(-1), channels=columns)
        bias = self.codes(np.int16, columns).astype(np.int32) // 8
        product = self.g.microsoft("QGemm", *self.quantized(x, np.uint8), *weights, bias, *out, transB=1)
        return self.from_codes(x, product, out, x.with_size(-1, columns))

    def matmul_to_float(self, x):
        x, columns = self.with_fixed_last_axis(x), self.pick(5, 8, 32)
        weights, scales, zeros = self.integer_weights(x.fixed(-1), columns, channels=columns)
        if self.pick(True, False):
            product = self.g.microsoft("DynamicQuantizeMatMul", x.name, weights, scales, zeros)
        else:
            codes, scale, zero = self.quantized(x, np.uint8)
            product = self.g.microsoft("MatMulIntegerToFloat", codes, weights, scale, scales, zero, zeros)
        return x.became(product, x.with_size(-1, columns), is_coarse=False)

    def integer_convolution(self, x):
        shape, attributes, sizes = self.window(x := self.as_image(x))
        image, out = self.quantized(x, np.uint8), self.parameters(np.uint8)
        if self.pick(True, False):
            operands = (image[0], self.codes(np.uint8, *shape), image[2], self.zeros(np.uint8))
            return self.from_sums(x, self.g.ConvInteger(*operands, **attributes), sizes)
        dtype, bias = self.pick(*BYTES), self.codes(np.int16, shape[0]).astype(np.int32) // 8
        weights = (self.codes(dtype, *shape), self.scales(dtype, shape[0], span=0.5), self.zeros(dtype))
        return self.from_codes(x, self.g.QLinearConv(*image, *weights, *out, bias, **attributes), out, sizes)

    def qlinear_elementwise(self, x):
        """ONNX Runtime's vector code for these adds the zero point before it rounds, or reads a table."""
        dtype, op = self.pick(*BYTES), self.pick("Add", "Mul", "Sigmoid", "LeakyRelu", "Where")
        operands, out = self.quantized(x, dtype), self.parameters(dtype)
        if op in ("Add", "Mul", "Where"):
            other = self.pick(x.name, self.g.ReduceMax(x.name, [self.axis(x)]))
            operands += self.quantized(x.became(other), dtype)
        if op == "Where":
            operands = (self.g.Less(x.name, np.float32(0.5)), *operands)
        return self.from_codes(x, self.g.microsoft(f"QLinear{op}", *operands, *out), out, codes_off=1)

    def qlinear_concat(self, x):
        dtype, axis = self.pick(*BYTES), self.axis(x)
        out, parts = self.parameters(dtype), (*self.quantized(x, dtype), *self.quantized(x, dtype))
        joined = self.g.microsoft("QLinearConcat", *out, *parts, axis=axis)
        return self.from_codes(x, joined, out, x.with_size(axis, 2 * x.sizes[axis]))

    def qlinear_softmax(self, x):
        out = np.float32(1 / 256), np.uint8(0)
        operands = (*self.quantized(x, np.uint8), *out)
        weights = self.g.microsoft("QLinearSoftmax", *operands, axis=self.axis(x), opset=13)
        return self.from_codes(x, weights, out, codes_off=1)

    def pool(self, x):
        require(x.rank in (3, 4))
        codes, *parameters = self.quantized(x, dtype := self.pick(*BYTES))
        window = {"kernel_shape": [3] * (x.rank - 2), "pads": [1] * 2 * (x.rank - 2)}
        op, out = self.pick("MaxPool", "AveragePool", "GlobalAveragePool"), self.parameters(dtype)
        if op == "MaxPool":
            return self.from_codes(x, self.g.MaxPool(codes, **window), parameters)
        is_global = op == "GlobalAveragePool"
        pooled = self.g.microsoft(f"QLinear{op}", codes, *parameters, *out, **({} if is_global else window))
        sizes = [*x.sizes[:2], *[1] * (x.rank - 2)] if is_global else x.sizes
        return self.from_codes(x, pooled, out, sizes, codes_off=1)

    def quantized_op(self, x):
        return self.pick(
            *(self.per_tensor, self.per_axis, self.per_axis, self.blocked, self.blocked, self.moved_codes),
            *(self.float8, self.dynamic, self.linear, self.weights_along_a_range, self.codes_along_a_range),
            *(self.convolution, self.n_bits, self.n_bits, self.block_gather, self.block_gather),
            *(self.gather, self.gather_codes, self.integer_matmul, self.qlinear_matmul, self.gram_matrix),
            *(self.qgemm, self.matmul_to_float, self.integer_convolution, self.qlinear_elementwise),
            *(self.qlinear_concat, self.qlinear_softmax, self.pool, self.clamp, self.half_scales),
        )(x)
