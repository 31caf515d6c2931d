"""Seeded graphs of Q, DQ, cats and shape ops, with mixed signs, ranges and axes.

PYTHONPATH=test python -m passes.random_graphs 10000 [--first SEED] [--on numpy|reference|device] [--dynamic]
"""

import argparse
import math
from collections import Counter
from dataclasses import replace

import numpy as np

import pipeline
from dialect_passes import lower_quant, optimize
from passes.graph import Graph, params
from passes.interpreter import interpret
from pipeline._reference import Reference
from pipeline_ir.casts import Rounding
from pipeline_ir.quantization import storage_limits

SCALES = (0.05, 0.3, 0.1, 0.5)
MOST_ELEMENTS = 600


class Drawing:
    """Grows one graph. A small palette of parameters, mostly inherited, makes pairs that can fold likely."""

    def __init__(self, graph):
        self.g, self.random = graph, graph.random
        self.expressed = self.pick(["f32"] * 10 + ["f16", "bf16"])
        self.palette = [self.per_tensor() for _ in range(2)]
        self.varies = self.random.random() < 0.5
        self.floats, self.results, self.last = [], [], None

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def below(self, end):
        return int(self.random.integers(end))

    def per_tensor(self):
        storage = self.pick(["i8", "i8", "i8", "u8", "u8", "i4", "u4", "i16", "i32"])
        low, high = storage_limits(storage.replace("u", "i"), storage[0] == "i")
        limits = self.pick([None, None, None, (low + 1, high), (low, high // 2)])
        zero = self.pick([0, 3, low if high < 256 else 0, (low + high + 1) // 2])
        return params(self.pick(SCALES), zero, storage, limits, self.expressed)

    def parameters(self, shape):
        base, last = self.pick(self.palette), self.last
        if last and last.axes and self.random.random() < 0.6:
            # The last grid again, as it is or with its axes shuffled: right or wrong for this tensor.
            order = self.pick([range(last.scales.ndim), self.random.permutation(last.scales.ndim)])
            moved = last.regrid(lambda grid: grid.transpose(list(order)))
            if len(shape) == moved.scales.ndim and not np.mod(shape, moved.scales.shape).any():
                return moved
        if not self.varies or self.random.random() < 0.4 or not shape:
            return base
        grid = [1] * len(shape)
        for _ in range(self.pick([1, 1, 2])):
            axis = self.below(len(shape))
            grid[axis] = self.pick([shape[axis], shape[axis], math.gcd(shape[axis], 2)])
        scales = params(self.random.choice(SCALES, grid), expressed=self.expressed).scales
        zeros = base.zeros + self.pick([0, 1]) * self.random.integers(0, 3, grid)
        self.last = replace(base, scales=np.broadcast_to(scales, grid), zeros=zeros).compact()
        return self.last

    def source(self, shape):
        if self.random.random() < 0.3:
            return self.g.floats(*shape, step=self.pick(SCALES), expressed=self.expressed)
        q = self.parameters(shape)
        return self.g.dq(self.g.codes(*shape, storage=q.storage), q)

    def quantize(self, x):
        q = self.parameters(x.shape)
        rounding = [Rounding.DIVIDE, *Rounding][int(self.random.random() * 4)]
        return self.g.q(x, q, rounding), q

    def cat(self, x):
        dim = self.below(len(x.shape))
        parts = [x]
        for _ in range(self.pick([1, 1, 2])):
            shape = [*x.shape[:dim], self.pick([1, 2, 4]), *x.shape[dim + 1 :]]
            fits = [y for y in self.floats if [*y.shape[:dim], shape[dim], *y.shape[dim + 1 :]] == shape]
            fits = [y for y in fits if len(y.shape) == len(shape)]
            part = self.pick(fits) if fits and self.random.random() < 0.4 else self.source(shape)
            parts.insert(self.below(len(parts) + 1), part)
        return self.g.cat(parts, dim)

    def slice(self, x):
        dim = self.below(len(x.shape))
        start = self.below(x.shape[dim])
        window = slice(start, start + 1 + self.below(x.shape[dim] - start), self.pick([1, 1, 2]))
        return self.g.slice(x, *[slice(None)] * dim, window, squeeze=self.random.random() < 0.15)

    def reshape(self, x):
        shape, dim = x.shape, self.below(len(x.shape))
        before, after = shape[:dim], shape[dim + 1 :]
        factor = math.gcd(shape[dim], self.pick([1, 2, 3]))
        merged = [*before, math.prod(shape[dim : dim + 2]), *after[1:]]
        return self.g.reshape(
            x, self.pick([[*before, factor, shape[dim] // factor, *after], merged, shape[::-1]])
        )

    def pad(self, x):
        low, high = ([self.pick([0, 0, 1, 2]) for _ in x.shape] for _ in range(2))
        return self.g.pad(x, low, high, self.pick([0.0, 0.0, 0.0, 1.5, -0.0, 0.33, 1000.0]))

    def pool(self, x):
        if self.random.random() < 0.5:
            rest = [0] * (len(x.shape) - 1)
            x = self.g.pad(x, [*rest, self.below(3)], [*rest, self.below(3)], -np.inf)
        window = min(self.pick([2, 3]), x.shape[-1])
        return self.g.max_pool(x, window, self.pick([1, 2]), self.pick([-np.inf, -np.inf, -np.inf, 0.0]))

    def gather(self, x):
        dim = self.below(len(x.shape))
        return self.g.gather(x, dim, self.random.integers(x.shape[dim], size=self.pick([1, 2, 4])))

    def step(self, x):
        g, rank = self.g, len(x.shape)
        if not rank:
            return g.broadcast(x, 0, 2)
        if x.array.size > MOST_ELEMENTS or rank > 4:
            return self.slice(x)
        steps = [
            *[self.cat] * 4,
            *[self.slice, self.reshape] * 2,
            *(self.pad, self.pool, self.gather, g.copy),
            *[lambda x: g.transpose(x, self.random.permutation(rank).tolist())] * 2,
            lambda x: g.broadcast(x, self.below(rank + 1), self.pick([1, 2])),
            lambda x: g.dilate(x, self.below(rank)),
            lambda x: g.clamp(x, self.pick([0.0, 0.0, -100.0]), self.pick([None, 6.0, 100.0])),
            lambda x: g.dq(*self.quantize(x)),
        ]
        return self.pick(steps)(x)

    def draw(self):
        self.floats.append(self.source([self.pick([2, 3, 4, 4]) for _ in range(self.pick([1, 2, 2, 3, 3]))]))
        for _ in range(1 + self.below(6)):
            x = self.step(self.floats[-1] if self.random.random() < 0.8 else self.pick(self.floats))
            self.floats.append(x)
            if self.random.random() < 0.3:
                self.results.append(self.quantize(x)[0])
            if self.random.random() < 0.12:
                self.results.append(x)
        last = self.floats[-1]
        self.g.finish(*self.results, self.quantize(last)[0] if self.random.random() < 0.8 else last)


def on_numpy(g):
    return interpret(g.block, g.inputs)


def on_reference(g):
    return Reference(g.module).run(g.inputs)


def on_device(g):
    with pipeline.load(pipeline.compile(g.module, passes=())) as model:
        results = model(*g.inputs)
    return results if isinstance(results, tuple) else [results]


RUNNERS = {"numpy": on_numpy, "reference": on_reference, "device": on_device}


def check_seed(seed, runner="numpy", dynamic=False):
    """Bit-exact, terminating and idempotent. Every fourth graph is dissolved into arithmetic first."""
    with Graph(seed=seed, dynamic=dynamic) as g:
        Drawing(g).draw()
    if seed % 4 == 0:
        lower_quant(g.module)
    fired = Counter(remark.pattern for remark in optimize(g.module).remarks if remark.fired)
    g.module.operation.verify()
    with g.context:
        g.check_results(RUNNERS[runner](g))
    optimized = str(g.module)
    assert not any(remark.fired for remark in optimize(g.module).remarks)
    assert str(g.module) == optimized
    return fired


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--on", choices=RUNNERS, default="numpy", help="what runs the optimised graphs")
    parser.add_argument(
        "--dynamic", action="store_true", help="hide half of the sizes; only numpy runs those"
    )
    options = parser.parse_args()
    fired, failed = Counter(), 0
    for seed in range(options.first, options.first + options.count):
        if seed % 500 == 0:
            print(f"seed {seed}", flush=True)
        try:
            fired += check_seed(seed, options.on, options.dynamic)
        except (AssertionError, pipeline.PipelineError) as error:
            failed += 1
            print(f"seed {seed} failed: {type(error).__name__} {str(error)[:300]}", flush=True)
    print(f"{failed} of {options.count} graphs failed; fired: {dict(fired.most_common())}")
    raise SystemExit(failed > 0)


if __name__ == "__main__":
    main()
