"""Builds a function op by op, and computes with numpy what each op should give."""

import math
import operator
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch_mlir import ir

from pipeline._reference import Reference
from pipeline_ir import build, casts, tensors
from pipeline_ir.casts import Rounding
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import bit_width, dtype_of, type_name
from pipeline_ir.quantization import Quantization
from pipeline_ir.sizes import divided_evenly
from pipeline_ir.sizes.dynamic import DYNAMIC, sizes_of, type_shape
from pipeline_ir.traversal import body_of


def params(scale, zero=0, storage="i8", limits=None, expressed="f32"):
    """`storage` may be unsigned: "u8". Scales and zero points may be grids."""
    scale = np.asarray(scale).astype(dtype_of(expressed))
    name, signed = storage.replace("u", "i"), storage[0] != "u"
    return Quantization.make(name, scale, zero, signed=signed, expressed=expressed, limits=limits)


def spread(grid, shape):
    for axis, cells in enumerate(grid.shape):
        grid = grid.repeat(shape[axis] // cells, axis)
    return grid


def quantized(x, q, rounding=Rounding.DIVIDE):
    scales = spread(q.scales, x.shape)
    wide = np.promote_types(np.float32, x.dtype)
    with np.errstate(over="ignore"):
        scaled = (
            x.astype(wide) * np.asarray(1 / scales).astype(wide)
            if rounding is Rounding.RECIPROCAL
            else x / scales.astype(x.dtype)
        )
    zeros = spread(q.zeros, x.shape)
    if rounding is Rounding.ZERO_FIRST:
        scaled, zeros = scaled + zeros.astype(x.dtype), 0
    scaled = np.asarray(scaled).astype(np.float64)
    whole = np.trunc(scaled + np.copysign(0.5, scaled)) if rounding is Rounding.TIES_AWAY else np.rint(scaled)
    codes = np.clip(whole + zeros, q.low, q.high)
    return np.asarray(codes).astype(np.int64).astype(dtype_of(q.storage))


def dequantized(codes, q):
    dtype = dtype_of(q.expressed)
    wide = np.promote_types(np.float32, dtype)
    numbers = codes.astype(np.int64) if q.signed else codes.astype(np.int64) % (1 << bit_width(q.storage))
    steps = np.asarray(numbers - spread(q.zeros, codes.shape)).astype(wide)
    with np.errstate(over="ignore"):
        return np.asarray(steps * spread(q.scales, codes.shape).astype(dtype).astype(wide)).astype(dtype)


@dataclass
class Node:
    value: ir.Value
    array: np.ndarray

    @property
    def shape(self):
        return list(self.array.shape)


def leading_alike(first, second):
    return sum(takewhile(bool, map(operator.eq, first, second)))


def resized(x, dim, size):
    """The sizes of a node, with one in place of a dimension or of a slice of them."""
    sizes = sizes_of(x.value)
    sizes[dim] = [size] if isinstance(dim, slice) else size
    return sizes


def with_static_blocks(x, q):
    """A grid cannot cut a `?` into blocks."""
    blocked = [axis for axis in q.axes if q.scales.shape[axis] != x.shape[axis]]
    shape = [x.shape[dim] if dim in blocked else size for dim, size in enumerate(x.value.type.shape)]
    return tensors.cast(x.value, shape)


class Graph:
    """Within `with Graph() as g`, each method adds ops to the function. `finish` ends it."""

    def __init__(self, context=None, seed=0, dynamic=False):
        """With `dynamic`, about half of the inputs' sizes are `?`."""
        self.dynamic = dynamic
        self.context = context or ir.Context()
        self.context.enable_multithreading(False)
        self.random = np.random.default_rng(seed)
        self.inputs, self.expected = [], []

    def __enter__(self):
        self.stack = ExitStack()
        self.stack.enter_context(self.context)
        self.stack.enter_context(ir.Location.unknown())
        self.module = ir.Module.parse("func.func @main() { return }")
        self.function = self.module.body.operations[0].operation
        self.block = body_of(self.function)
        self.block.operations[0].erase()
        self.stack.enter_context(ir.InsertionPoint(self.block))
        return self

    def __exit__(self, *details):
        self.stack.close()

    def input(self, array):
        array = np.asarray(array)
        self.inputs.append(array)
        shape = [DYNAMIC if self.dynamic and self.random.random() < 0.5 else size for size in array.shape]
        type_ = build.tensor_type(shape, type_name(array.dtype))
        return Node(self.block.add_argument(type_, ir.Location.unknown()), array)

    def constant(self, array):
        return Node(make_constant(array), array)

    def floats(self, *shape, step=0.05, expressed="f32"):
        """Half of them lie on or beside a tie, and some saturate."""
        halves = self.random.integers(-300, 300, shape) * np.float32(step) / 2
        mixed = np.where(self.random.random(shape) < 0.5, halves, self.random.normal(0, 20 * step, shape))
        return self.input(mixed.astype(dtype_of(expressed)))

    def codes(self, *shape, storage="i8"):
        """Any bits, whatever range a type claims, and often the extremes."""
        half = 1 << (bit_width(storage) - 1)
        extremes = self.random.choice([-half, half - 1, 0, -1], shape)
        mixed = np.where(self.random.random(shape) < 0.2, extremes, self.random.integers(-half, half, shape))
        return self.input(mixed.astype(dtype_of(storage)))

    def q(self, x, q, rounding=Rounding.DIVIDE):
        return Node(
            casts.quantize(with_static_blocks(x, q), q, rounding=rounding),
            quantized(x.array, q, rounding),
        )

    def dq(self, x, q):
        return Node(casts.dequantize(with_static_blocks(x, q), q), dequantized(x.array, q))

    def cat(self, parts, dim):
        return Node(
            tensors.concat([x.value for x in parts], dim), np.concatenate([x.array for x in parts], dim)
        )

    def slice(self, x, *slices, squeeze=False):
        slices += (slice(None),) * (x.array.ndim - len(slices))
        spans = [range(size)[part] for size, part in zip(x.shape, slices, strict=True)]
        array = x.array[slices].squeeze() if squeeze else x.array[slices]
        parts = ([getattr(span, name) for span in spans] for name in ("start", "step"))
        sizes = [
            size - (whole - len(span)) if span.step == 1 else len(span)
            for size, whole, span in zip(sizes_of(x.value), x.shape, spans, strict=True)
        ]
        sizes = [1 if squeeze and len(span) == 1 else size for size, span in zip(sizes, spans, strict=True)]
        shape = type_shape(size for size in sizes if not (squeeze and size == 1 and isinstance(size, int)))
        value = tensors.extract_slice(x.value, next(parts), sizes, next(parts), shape)
        return Node(value, array)

    def reshape(self, x, shape):
        """Sizes at either end stay as they are, and the first between them takes up what is `?` there."""
        old, sizes = sizes_of(x.value), list(shape)
        head = leading_alike(x.shape, sizes)
        tail = leading_alike(x.shape[head:][::-1], sizes[head:][::-1])
        middle = sizes[head : len(sizes) - tail]
        if middle:
            middle[0] = divided_evenly(math.prod(old[head : len(old) - tail]), math.prod(middle[1:]))
        sizes = [*old[:head], *middle, *old[len(old) - tail :]]
        return Node(tensors.reshape(x.value, sizes), x.array.reshape(shape))

    def transpose(self, x, permutation):
        return Node(tensors.transpose(x.value, permutation), x.array.transpose(permutation))

    def broadcast(self, x, dim, size):
        array = np.expand_dims(x.array, dim).repeat(size, dim)
        return Node(tensors.broadcast(x.value, resized(x, slice(dim, dim), size), [dim]), array)

    def copy(self, x):
        return Node(build.elementwise([x.value], x.value.type.element_type, lambda element: element), x.array)

    def pad(self, x, low, high, filler=0):
        value = tensors.pad(x.value, low, high, build.scalar(filler, x.value.type.element_type))
        return Node(value, np.pad(x.array, list(zip(low, high, strict=True)), constant_values=filler))

    def dilate(self, x, dim, filler=0):
        """As a transposed convolution does: an insertion, with a stride, into a filled tensor."""
        strides = [2 if axis == dim else 1 for axis in range(x.array.ndim)]
        array = np.full(np.multiply(x.shape, strides), filler, x.array.dtype)
        array[tuple(slice(None, None, stride) for stride in strides)] = x.array
        sizes = sizes_of(x.value)
        filled = build.fill(resized(x, dim, sizes[dim] * 2), build.scalar(filler, x.value.type.element_type))
        return Node(tensors.insert_slice(x.value, filled, [0] * len(strides), sizes, strides), array)

    def gather(self, x, dim, indices):
        ids = self.input(np.array(indices, np.int32))
        array = x.array.take(indices, dim)

        def body(index, _):
            at = [build.loop_index(axis) for axis in range(array.ndim)]
            at[dim] = build.convert(index, "index")
            return build.extract(x.value, at)

        output = build.empty(resized(x, dim, sizes_of(ids.value)[0]), x.value.type.element_type)
        return Node(build.generic([ids.value], [output], [[dim], range(array.ndim)], body)[0], array)

    def max_pool(self, x, window=2, stride=2, initial=-np.inf):
        """Over the last dimension. Three dimensions get the named op, and others a generic."""
        windows = sliding_window_view(x.array, window, -1)[..., ::stride, :]
        array = np.maximum(windows.max(-1), np.array(initial).astype(x.array.dtype))
        element, rank = x.value.type.element_type, array.ndim
        inputs = [x.value, build.empty([window], element)]
        outputs = [build.fill(resized(x, rank - 1, array.shape[-1]), build.scalar(initial, element))]

        def body(candidate, _, best):
            return build.apply("arith.maximumf", best, candidate)

        if rank == 3:
            sizes = {"strides": stride, "dilations": 1}
            attributes = {
                name: ir.Attribute.parse(f"dense<{n}> : vector<1xi64>") for name, n in sizes.items()
            }
            return Node(
                build.structured("linalg.pooling_ncw_max", inputs, outputs, body, attributes).result, array
            )
        position = ir.AffineDimExpr.get(rank - 1) * stride + ir.AffineDimExpr.get(rank)
        maps = [[*range(rank - 1), position], [rank], range(rank)]
        return Node(build.generic(inputs, outputs, maps, body, ["parallel"] * rank + ["reduction"])[0], array)

    def clamp(self, x, low=0.0, high=None):
        """The lower bound as torch-mlir spells a ReLU, and the upper as a minimum."""

        def body(element):
            bound = build.scalar(low, element.type)
            ugt = {"predicate": ir.IntegerAttr.get(build.as_type("i64"), 9)}
            above = build.create("arith.cmpf", build.as_type("i1"), [element, bound], ugt)
            element = build.apply("arith.select", above, element, bound)
            return (
                element
                if high is None
                else build.apply("arith.minimumf", element, build.scalar(high, element.type))
            )

        bounds = np.array([low, np.inf if high is None else high]).astype(x.array.dtype)
        array = np.minimum(np.where(x.array > bounds[0], x.array, bounds[0]), bounds[1])
        return Node(build.elementwise([x.value], x.value.type.element_type, body), array)

    def finish(self, *results):
        ir.Operation.create("func.return", [], [result.value for result in results])
        type_ = ir.FunctionType.get(
            [argument.type for argument in self.block.arguments], [result.value.type for result in results]
        )
        self.function.attributes["function_type"] = ir.TypeAttr.get(type_)
        self.expected = [np.asarray(result.array) for result in results]
        self.module.operation.verify()

    def ops(self):
        """How many ops have each name, and each name together with an element type: "tensor.concat i8"."""
        counts = Counter()
        for op in self.block.operations:
            counts[op.name] += 1
            if len(op.results) == 1 and not op.name.startswith("quant."):
                counts[f"{op.name} {getattr(op.results[0].type, 'element_type', '')}"] += 1
        return counts

    def check(self, jit):
        """The function, as it is now, gives numpy's results to the bit."""
        self.module.operation.verify()
        self.check_results(Reference(self.module, jit).run(self.inputs))

    def check_results(self, results):
        for result, expected in zip(results, self.expected, strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_array_equal(result.astype(np.float64), expected.astype(np.float64))
            np.testing.assert_array_equal(
                np.signbit(result.astype(np.float64)), np.signbit(expected.astype(np.float64))
            )
