"""Draws the Python source of a random program with loops, branches and masks.

It calls only the methods of `ops`, which `random_dialects.py` has for each framework. Every number is a small
integer in a float, so sums are exact in any order, and any difference from PyTorch is a fault.
"""

import itertools
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass

from onnx_import.random_steps import UnfitError, require

MOST_ELEMENTS, MOST_DEPTH, MOST_STEPS = 6000, 3, 6


@dataclass(frozen=True)
class Axis:
    """Equal axes have equal sizes in every call."""

    name: str
    most: int
    # The number of the newest size from the data that it depends on, or 0.
    born: int = 0

    @property
    def is_fixed(self):
        return self.name.isdigit()

    def derived(self, form, most, *others):
        name = str(most) if all(x.is_fixed for x in (self, *others)) else f"{form}{[self, *others]}"
        return Axis(name, most, max(x.born for x in (self, *others)))


def fixed(size):
    return Axis(str(size), size)


@dataclass(frozen=True)
class Value:
    name: str
    axes: tuple = ()

    def __str__(self):
        return self.name

    def with_axis(self, axis, *new):
        return (*self.axes[:axis], *new, *self.axes[axis + 1 :])


def listed(values):
    return f"[{', '.join(map(str, values))}]"


class Source:
    """`ranges` has the bounds of each axis of the input `x`.

    Unlike PyTorch's loops, ONNX's may stack results in a while, and change the sizes of what they carry.
    """

    def __init__(self, seed, *, has_onnx_loops):
        self.random, self._numbers = random.Random(seed), itertools.count(1)
        self._has_onnx_loops = has_onnx_loops
        length = self.pick((1, 9), (2, 20), (1, 40), (5, 5))
        self.ranges = [*self.pick([], [], [(1, 3)], [(2, 2)]), length, (self.pick(3, 8, 16),) * 2]
        axes = [fixed(b) if a == b else Axis(f"x{n}", b) for n, (a, b) in enumerate(self.ranges)]
        self._lines, self._depth, self._visible = ["def main(ops, x):"], 0, [Value("x", tuple(axes))]
        self.steps(self.pick(0, 1))
        self.steps(1, self.pick(self.control, self.control, self.mask))
        self.steps(self.pick(1, 2, 3))
        self.line(f"return {listed(dict.fromkeys([self._visible[-1], *self.some(self.pick(1, 2))]))}")
        self.text = "\n".join(self._lines)

    def pick(self, *options):
        return self.random.choice(options)

    def value(self, accepts=lambda value: True):
        """Mostly one of the latest."""
        require(values := list(filter(accepts, self._visible)))
        return values[max(self.random.randrange(len(values)) for _ in range(3))]

    def some(self, count):
        return [self.value() for _ in range(count)]

    def with_an_axis(self):
        x = self.value(lambda value: value.axes)
        return x, self.random.randrange(len(x.axes))

    def from_data(self, most):
        number = next(self._numbers)
        return Axis(f"n{number}", most, number)

    def line(self, text):
        self._lines.append("    " * (self._depth + 1) + text)

    def new(self, axes):
        require(len(axes) < 5 and 0 < math.prod(axis.most for axis in axes) <= MOST_ELEMENTS)
        self._visible.append(Value(f"v{next(self._numbers)}", tuple(axes)))
        return self._visible[-1]

    def call(self, op, axes, *arguments):
        result = self.new(axes)
        self.line(f"{result} = ops.{op}({', '.join(map(str, arguments))})")
        return result

    def steps(self, count, kind=None):
        while count:
            lines, visible = len(self._lines), len(self._visible)
            plain = (self.arithmetic, self.arithmetic, self.move)
            try:
                (kind or self.pick(*plain, *plain, self.mask, self.mask, self.control, self.control))()
                count -= 1
            except UnfitError:
                del self._lines[lines:], self._visible[visible:]

    def arithmetic(self):
        x, axis = self.with_an_axis()
        match self.pick("binary", "binary", "linear", "linear", "gram", "sum", "cumsum", "size"):
            case "binary":
                y = self.value(lambda y: x.axes[len(x.axes) - len(y.axes) :] == y.axes)
                self.call(self.pick("add", "multiply", "select"), x.axes, x, y)
            case "linear":
                require(x.axes[-1].is_fixed and x.axes[-1].most <= 64)
                columns = self.pick(x.axes[-1].most, 4, 8)
                self.call("linear", (*x.axes[:-1], fixed(columns)), x, x.axes[-1].most, columns)
            case "gram":
                require(len(x.axes) == 2)
                self.call("gram", (x.axes[axis],) * 2, x, axis)
            case "sum":
                self.call("sum", x.with_axis(axis), x, axis)
            case "cumsum":
                self.call("cumsum", x.axes, x, axis)
            case "size":
                self.call("add", x.axes, x, f"ops.size({x}, {axis})")

    def move(self):
        x, axis = self.with_an_axis()
        along = x.axes[axis]
        match self.pick("transpose", "flatten", "flip", "cat", "tail", "halve"):
            case "transpose":
                order = self.random.sample(range(len(x.axes)), len(x.axes))
                self.call("transpose", [x.axes[n] for n in order], x, order)
            case "flatten":
                self.call("flatten", [along.derived("*", math.prod(a.most for a in x.axes), *x.axes)], x)
            case "flip":
                self.call("flip", x.axes, x, axis)
            case "cat":
                y = self.value(
                    lambda y: len(y.axes) == len(x.axes) and y.with_axis(axis) == x.with_axis(axis)
                )
                joined = along.derived("+", along.most + y.axes[axis].most, y.axes[axis])
                self.call("cat", x.with_axis(axis, joined), x, y, axis)
            case "tail":
                self.call("slice", x.with_axis(axis, along.derived("-", along.most - 1)), x, axis, 1, 1)
            case "halve":
                self.call("slice", x.with_axis(axis, along.derived("/", -(-along.most // 2))), x, axis, 0, 2)

    def mask(self):
        x, axis = self.with_an_axis()
        # The last threshold lets nothing through.
        threshold, count = self.pick(-13, 0, 0, 0, 3, 9, 13), math.prod(a.most for a in x.axes)
        kept = x.with_axis(axis, self.from_data(x.axes[axis].most))
        match self.pick("rows", "rows", "elements", "nonzero", "prefix", "overwrite"):
            case "rows":
                self.call("rows", kept, x, axis, len(x.axes), threshold)
            case "elements":
                self.call("elements", [self.from_data(count)], x, threshold)
            case "nonzero":
                self.call("nonzero", [self.from_data(count), fixed(len(x.axes))], x, threshold)
            case "prefix":
                self.call("prefix", kept, x, axis, f"ops.count({self.value()}, 13)")
            case "overwrite":
                self.call("overwrite", x.axes, x, threshold)

    def control(self):
        require(self._depth < MOST_DEPTH and self.random.random() < 0.7**self._depth)
        self.pick(self.branch, self.branch, self.repeat, self.scan, self.repeat_while)()

    @contextmanager
    def function(self, name, *parameters):
        """Gives the parameters, each of which is given as its axes."""
        outer = len(self._visible)
        values = [self.new(axes) for axes in parameters]
        self.line(f"def {name}({', '.join(map(str, values))}):")
        self._depth += 1
        try:
            yield values
        finally:
            self._depth -= 1
            del self._visible[outer:]

    def condition(self):
        if self.pick(True, False, False):
            x, axis = self.with_an_axis()
            return f"ops.is_longer({x}, {axis}, {self.random.randrange(x.axes[axis].most)})"
        return f"ops.holds({self.value()})"

    def shaped_like(self, axes):
        """It may be an operand as it is, or an outer value. Mostly it also depends on the latest value."""
        latest, x = self._visible[-1], self.value(lambda value: value.axes == axes)
        return self.call("add", axes, x, f"ops.total({latest})") if self.random.random() < 0.7 else x

    def branch(self):
        name, condition, sides = f"side{next(self._numbers)}", self.condition(), []
        models = self.some(self.pick(1, 1, 2))
        for side in "ab":
            with self.function(name + side):
                self.steps(self.pick(0, 1, 2))
                sides.append([self._like(model) for model in models])
                self.line(f"return {listed(sides[-1])}")
        results = [
            self.new(
                [
                    a if a == b else self.from_data(max(a.most, b.most))
                    for a, b in zip(x.axes, y.axes, strict=True)
                ]
            )
            for x, y in zip(*sides, strict=True)
        ]
        self.line(f"{listed(results)} = ops.branch({condition}, {name}a, {name}b)")

    def _like(self, model):
        if self.pick(True, False):
            return self.shaped_like(model.axes)
        return self.value(lambda value: len(value.axes) == len(model.axes))

    def loop(self, op, first, item, length, stacks):
        """`item` has the axes of the body's first parameter, and `length` is the axis of what it stacks."""
        born = next(self._numbers)
        name, carried = f"step{born}", self.some(self.pick(1, 1, 2, 3))
        shapes, axis = [value.axes for value in carried], self._changing_axis(op, carried[-1], length)
        if axis is not None:
            shapes[-1] = carried[-1].with_axis(axis, self.from_data(2 * MOST_STEPS))
        with self.function(name, item, *shapes) as (own, *inner):
            self.call("add", inner[0].axes, inner[0], f"ops.total({own})")
            self.steps(self.pick(0, 1, 2, 3))
            following = [self.shaped_like(axes) for axes in shapes]
            if axis is not None:
                last, rank = following[-1], len(shapes[-1])
                following[-1] = self.pick(
                    f"ops.grow({last}, {axis})", f"ops.rows({last}, {axis}, {rank}, -4)"
                )
            emitted = [self.value(lambda x: all(axis.born < born for axis in x.axes)) for _ in range(stacks)]
            going = f"ops.holds({self.value()}), " if op == "repeat_while" else ""
            self.line(f"return {going}{listed(following)}, {listed(emitted)}")
        results = [self.new(axes) for axes in shapes] + [self.new((length, *x.axes)) for x in emitted]
        self.line(f"{listed(results)} = ops.{op}({first}, {listed(carried)}, {name})")

    def _changing_axis(self, op, value, length):
        """One along which a loop may change the size of this value that it carries, or None."""
        short = [at for at, axis in enumerate(value.axes) if max(axis.most, length.most) <= MOST_STEPS]
        return self.pick(None, *short) if self._has_onnx_loops and op != "scan" else None

    def repeat(self):
        x, axis = self.with_an_axis()
        count = self.pick(1, 2, 3, 10)
        first, length = self.pick(
            (count, fixed(count)),
            (f"ops.length({x}, {axis})", x.axes[axis]),
            (f"ops.count({x}, {MOST_STEPS})", self.from_data(MOST_STEPS)),
        )
        require(length.most <= 40 >> 2 * self._depth or length.most <= MOST_STEPS)
        self.loop("repeat", first, (), length, self.pick(0, 0, 1, 2))

    def scan(self):
        x = self.value(
            lambda value: value.axes and value.axes[0].most <= max(40 >> 2 * self._depth, MOST_STEPS)
        )
        self.loop("scan", x, x.axes[1:], x.axes[0], self.pick(0, 1, 1, 2))

    def repeat_while(self):
        stacks = self.pick(0, 1) if self._has_onnx_loops else 0
        first = f"ops.holds({self.value()}), {MOST_STEPS}"
        self.loop("repeat_while", first, (), self.from_data(MOST_STEPS), stacks)
