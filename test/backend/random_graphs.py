"""Random graphs of linalg and tensor ops, built in step with numpy's answer.

Every value is a small whole number, so that any order of summing gives the same bits.
"""

import numpy as np

from backend.harness import module_of
from pipeline_ir import build, tensors
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import type_name

DTYPES = [np.float32, np.float32, np.int8, np.int32, np.int16, np.int64]
SIZES = [1, 2, 3, 4, 5, 8, 12, 37]


def random_graph(seed, family=None):
    """A module, its inputs, and its results."""
    random, family = np.random.default_rng(seed), family or Graph
    inputs = family.inputs(random)
    expected = []

    def body(*arguments):
        graph = family(random, list(zip(arguments, inputs, strict=True)))
        for _ in range(random.integers(2, 14)):
            graph.grow()
        results = [graph.values[-1], *(graph.pick() for _ in range(random.integers(3)))]
        expected.extend(array for _, array in results)
        return [value for value, _ in results]

    return module_of(body, *inputs), inputs, expected


def arithmetic(name, x, y):
    names = {
        "add": ("addf", "addi"),
        "sub": ("subf", "subi"),
        "mul": ("mulf", "muli"),
        "max": ("maximumf", "maxsi"),
    }
    return build.apply("arith." + names[name][str(x.type).startswith("i")], x, y)


NUMPY = {"add": np.add, "sub": np.subtract, "max": np.maximum}


class Graph:
    def __init__(self, random, values):
        self.random, self.values = random, values

    @staticmethod
    def inputs(random):
        shapes = [random.choice(SIZES, random.integers(1, 4)) for _ in range(2)]
        return [
            random.integers(-4, 5, shape).astype(DTYPES[random.integers(len(DTYPES))]) for shape in shapes
        ]

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def pick(self):
        return self.values[-min(self.random.geometric(0.55), len(self.values))]

    def like(self, array, axis=None):
        """Another value of the same type and shape, but for one axis."""

        def fits(other):
            sizes = (
                a == b or n == axis for n, (a, b) in enumerate(zip(array.shape, other.shape, strict=True))
            )
            return other.dtype == array.dtype and other.ndim == array.ndim and all(sizes)

        return self.choose(
            [*(pair for pair in self.values if fits(pair[1])), self.constant(array.shape, array.dtype)]
        )

    def constant(self, shape, dtype):
        array = np.asarray(self.random.integers(-2, 3, shape)).astype(dtype)
        return make_constant(array), array

    def grow(self):
        value, array = self.pick()
        steps = [self.binary, self.binary, self.cast, self.reshape, self.broadcast]
        if array.ndim:
            steps += [
                self.transpose,
                self.slice,
                self.pad,
                self.concat,
                self.concat,
                self.reduce,
                self.normalize,
            ]
            steps += [self.matmul, self.matmul, self.gather, self.insert, self.iota]
        self.keep(*self.choose(steps)(value, array, int(self.random.integers(max(array.ndim, 1)))))

    def keep(self, value, array):
        if array.size <= 6000 and array.ndim <= 4 and np.abs(array.astype("f8")).max() < 20_000:
            self.values.append((value, np.asarray(array)))

    def binary(self, value, array, _):
        name, (other, others) = self.choose(list(NUMPY)), self.like(array)
        return build.elementwise(
            [value, other], type_name(array.dtype), lambda x, y: arithmetic(name, x, y)
        ), NUMPY[name](array, others)

    def cast(self, value, array, _):
        dtype = self.choose(DTYPES)
        convert = lambda x: build.convert(build.convert(x, "i32"), type_name(dtype))  # noqa: E731
        return build.elementwise([value], type_name(dtype), convert), array.astype("i4").astype(dtype)

    def reshape(self, value, array, _):
        shape, left = [], array.size
        for _ in range(self.random.integers(3)):
            shape.append(self.choose([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return tensors.reshape(value, [*shape, left]), array.reshape([*shape, left])

    def broadcast(self, value, array, axis):
        shape = [*array.shape[:axis], self.choose(SIZES[:5]), *array.shape[axis:]]
        return tensors.broadcast(value, shape, [axis]), np.broadcast_to(np.expand_dims(array, axis), shape)

    def transpose(self, value, array, _):
        order = self.random.permutation(array.ndim).tolist()
        return tensors.transpose(value, order), array.transpose(order)

    def window(self, array):
        offsets = [int(self.random.integers(size)) // 2 for size in array.shape]
        strides = [self.choose([1, 1, 2]) for _ in array.shape]
        slices = tuple(slice(at, None, step) for at, step in zip(offsets, strides, strict=True))
        return slices, (offsets, array[slices].shape, strides)

    def slice(self, value, array, _):
        slices, window = self.window(array)
        return tensors.extract_slice(value, *window), array[slices]

    def insert(self, value, array, _):
        (slices, window), result = self.window(array), array.copy()
        part, result[slices] = self.like(array[slices])
        return tensors.insert_slice(part, value, *window), result

    def pad(self, value, array, _):
        low, high = self.random.integers(3, size=(2, array.ndim)).tolist()
        filler = self.choose([0, 0, 3])
        padded = np.pad(array, list(zip(low, high, strict=True)), constant_values=filler)
        return tensors.pad(value, low, high, build.scalar(filler, type_name(array.dtype))), padded

    def concat(self, value, array, axis):
        parts = [self.like(array, axis) for _ in range(self.random.integers(1, 3))]
        parts.insert(self.random.integers(2), (value, array))
        return tensors.concat([x for x, _ in parts], axis), np.concatenate([x for _, x in parts], axis)

    def reduce(self, value, array, axis):
        name, loops = self.choose(["add", "max"]), range(array.ndim)
        kept = [n for n in loops if n != axis]
        start = build.fill([array.shape[n] for n in kept], build.scalar(-1, type_name(array.dtype)))
        iterators = ["reduction" if n == axis else "parallel" for n in loops]
        (result,) = build.generic(
            [value], [start], [loops, kept], lambda x, y: arithmetic(name, x, y), iterators
        )
        return result, NUMPY[name].reduce(array, axis, array.dtype, initial=-1)

    def normalize(self, value, array, axis):
        (total, totals), loops = self.reduce(value, array, axis), range(array.ndim)
        maps, output = (
            [loops, [n for n in loops if n != axis], loops],
            build.empty(array.shape, type_name(array.dtype)),
        )
        (result,) = build.generic([value, total], [output], maps, lambda x, y, _: arithmetic("sub", x, y))
        return result, array - np.expand_dims(totals, axis)

    def matmul(self, value, array, axis):
        depth, rank = array.shape[axis], array.ndim
        matrices = [
            x for x in self.values if x[1].dtype == array.dtype and x[1].ndim == 2 and len(x[1]) == depth
        ]
        other, others = self.choose([*matrices, self.constant((depth, self.choose(SIZES)), array.dtype)])
        expected = np.moveaxis(np.tensordot(array, others, (axis, 0)), -1, axis)
        if np.tensordot(np.abs(array.astype("f8")), np.abs(others.astype("f8")), (axis, 0)).max() > 1 << 23:
            return value, array
        maps = [[rank if n == axis else n for n in range(rank)], [rank, axis], range(rank)]
        start, iterators = self.like(expected), ["parallel"] * rank + ["reduction"]
        step = lambda x, w, total: arithmetic("add", total, arithmetic("mul", x, w))  # noqa: E731
        return build.generic([value, other], [start[0]], maps, step, iterators)[0], expected + start[1]

    def gather(self, value, array, axis):
        picks = self.random.integers(array.shape[axis], size=self.choose(SIZES))
        expected, loops = array.take(picks, axis), range(array.ndim)

        def element(pick, _):
            return build.extract(
                value, [build.convert(pick, "index") if n == axis else build.loop_index(n) for n in loops]
            )

        output = build.empty(expected.shape, type_name(array.dtype))
        return build.generic([make_constant(picks)], [output], [[axis], loops], element)[0], expected

    def iota(self, value, array, axis):
        def element(x):
            return arithmetic("add", x, build.convert(build.convert(build.loop_index(axis), "i64"), x.type))

        positions = np.indices(array.shape)[axis].astype(array.dtype)
        return build.elementwise([value], type_name(array.dtype), element), array + positions


class DecoderGraph(Graph):
    """Mostly a decoder's steps along the last axis of a few rows, in any order."""

    @staticmethod
    def inputs(random):
        rows = random.choice([1, 1, 2, 5, 9])
        return [random.integers(-2, 3, (rows, random.choice([8, 12, 37]))).astype("f4") for _ in range(2)]

    def grow(self):
        value, array = self.pick()
        if not array.ndim or self.random.random() < 0.15:
            return super().grow()
        steps = [self.project, self.normalize, self.rotate, self.store] * 2
        step = self.choose([*steps, self.heads, self.binary, self.columns])
        return self.keep(*step(value, array, array.ndim - 1))

    def project(self, value, array, axis):
        """One input's linears, which may meet."""
        if array.dtype != np.float32:
            return value, array
        width, loops = self.choose([8, 16, 24, 40]), range(array.ndim)
        maps, shape = [[*loops[:-1], array.ndim], [array.ndim, axis], loops], [*array.shape[:-1], width]
        step = lambda x, w, total: arithmetic("add", total, arithmetic("mul", x, w))  # noqa: E731
        for _ in range(self.choose([1, 1, 2, 3])):
            weights, numbers = self.constant((array.shape[axis], width), array.dtype)
            zeros, iterators = (
                build.fill(shape, build.scalar(0, "f32")),
                ["parallel"] * array.ndim + ["reduction"],
            )
            self.keep(build.generic([value, weights], [zeros], maps, step, iterators)[0], array @ numbers)
        return self.values.pop() if len(self.values) > 2 else (value, array)

    def heads(self, value, array, axis):
        shape = [
            *array.shape[:axis],
            *([2, array.shape[axis] // 2] if array.shape[axis] % 2 == 0 else array.shape[axis:]),
        ]
        return tensors.reshape(value, shape), array.reshape(shape)

    def columns(self, value, array, axis, taken=None):
        size = array.shape[axis]
        taken = taken or self.choose([range(size // 2, size), range(-(-size // 2)), range(0, size, 2)])
        return tensors.take_ranges(value, [*map(range, array.shape[:axis]), taken]), array[..., taken]

    def rotate(self, value, array, axis):
        size = array.shape[axis]
        if size < 2:
            return value, array
        ranges = self.choose(
            [(range(size // 2, size), range(size // 2)), (range(1, size, 2), range(0, size, 2))]
        )
        parts, arrays = zip(*(self.columns(value, array, axis, range_) for range_ in ranges), strict=True)
        turned, shape = tensors.concat(parts, axis), array.shape
        expected = np.concatenate(arrays, axis)
        if ranges[0].step == 2 and size % 2 == 0:
            pairs = tensors.concat(
                [tensors.reshape(x, [*shape[:axis], size // 2, 1]) for x in parts], axis + 1
            )
            turned, expected = tensors.reshape(pairs, shape), np.stack(arrays, -1).reshape(shape)
        difference = lambda x, y: arithmetic("sub", x, y)  # noqa: E731
        return build.elementwise([value, turned], type_name(array.dtype), difference), array - expected

    def store(self, value, array, _):
        """Into one slot of a larger tensor, which may be made of the same value."""
        shape = (3, *array.shape)
        spread = tensors.broadcast(value, shape, [0]), np.broadcast_to(array, shape)
        cache, old = self.choose([spread, *[self.like(spread[1])] * 3])
        slot, new = self.choose(range(3)), old.copy()
        new[slot], sizes = array, (1, *array.shape)
        return tensors.insert_slice(
            tensors.reshape(value, sizes), cache, [slot, *[0] * array.ndim], sizes
        ), new
