"""The `ops` of a random program: in eager PyTorch, which is the oracle, for `torch.export`, and in ONNX."""

import itertools

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch._higher_order_ops import scan, while_loop

from onnx_import.graphs import Graph

# Results wrap around at this, so that they stay small.
MODULUS = 13


def weights(rows, columns):
    return np.random.default_rng([rows, columns]).integers(-3, 4, (rows, columns)).astype(np.float32)


class Eager:
    """Its loops and branches are Python's."""

    def add(self, x, y):
        return (x + y).fmod(MODULUS)

    def multiply(self, x, y):
        return self.add(x * y, 1)

    def select(self, x, y):
        return torch.where(x > y, x, -y)

    def linear(self, x, rows, columns):
        return (x @ self.weights(rows, columns)).fmod(MODULUS)

    def weights(self, rows, columns):
        return torch.from_numpy(weights(rows, columns))

    def gram(self, x, axis):
        return (x.T @ x if axis else x @ x.T).fmod(MODULUS)

    def sum(self, x, axis):
        return x.sum(axis).fmod(MODULUS)

    def total(self, x):
        return x.sum().fmod(MODULUS)

    def cumsum(self, x, axis):
        return x.cumsum(axis).fmod(MODULUS)

    def length(self, x, axis):
        return x.shape[axis]

    def size(self, x, axis):
        return torch.full((), x.shape[axis]).float()

    def transpose(self, x, order):
        return x.permute(order)

    def flatten(self, x):
        return x.contiguous().flatten()

    def flip(self, x, axis):
        return x.flip(axis)

    def cat(self, x, y, axis):
        return torch.cat([x, y], axis)

    def grow(self, x, axis):
        return self.cat(x, self.sum(x, axis).unsqueeze(axis), axis)

    def slice(self, x, axis, start, step):
        return x[(slice(None),) * axis + (slice(start, None, step),)]

    def rows(self, x, axis, rank, threshold):
        others = [other for other in range(rank) if other != axis]
        sums = x.sum(others).fmod(MODULUS) if others else x
        return x[(slice(None),) * axis + (sums > threshold,)]

    def elements(self, x, threshold):
        return x[x > threshold]

    def nonzero(self, x, threshold):
        return (x > threshold).nonzero().float().fmod(MODULUS)

    def prefix(self, x, axis, count):
        return x[(slice(None),) * axis + (slice(None, count.item()),)]

    def overwrite(self, x, threshold):
        y = x.clone()
        y[x > threshold] = x[x > threshold].flip(0)
        return y

    def count(self, x, limit):
        return self.total(x).abs().long() % limit

    def holds(self, x):
        return self.count(x, 4) != 1

    def is_longer(self, x, axis, size):
        return x.shape[axis] > size

    def branch(self, holds, then, otherwise):
        return then() if holds else otherwise()

    def repeat(self, count, carried, step):
        return self.scan(torch.arange(int(count)).float(), carried, step)

    def scan(self, items, carried, step):
        # This step's only use is to give the shapes, where there is no other.
        rows = [step(items.sum(0), *carried)[1]]
        for item in items:
            carried, emitted = step(item, *carried)
            rows.append(emitted)
        return [*carried, *(torch.stack(column)[1:] for column in zip(*rows, strict=True))]

    def repeat_while(self, going, most, carried, step):
        rows = [step(torch.zeros(()), *carried)[2]]
        while going and len(rows) <= most:
            going, carried, emitted = step(torch.tensor(len(rows) - 1.0), *carried)
            rows.append(emitted)
        return [*carried, *(torch.stack(column)[1:] for column in zip(*rows, strict=True))]


def _own(tensors):
    """PyTorch's control ops refuse results that are views, or that differ in their strides."""
    return tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors)


class Exported(Eager):
    def __init__(self, constants):
        self._constants = constants

    def weights(self, rows, columns):
        return self._constants[rows, columns]

    def branch(self, holds, then, otherwise):
        return torch.cond(holds, lambda: _own(then()), lambda: _own(otherwise()), ())

    def repeat(self, count, carried, step):
        return self.scan(
            torch.arange(count.item() if torch.is_tensor(count) else count).float(), carried, step
        )

    def scan(self, items, carried, step):
        """PyTorch refuses a length that may be zero, so an idle step comes first."""

        def body(values, item):
            following, emitted = step(item[0], *values)
            following = [torch.where(item[1], *pair) for pair in zip(following, values, strict=True)]
            return _own(following), _own([item[0], *emitted])

        items = torch.cat([items.new_zeros(1, *items.shape[1:]), items])
        finals, stacks = scan(body, _own(carried), (items, torch.arange(items.shape[0]) > 0))
        return [*finals, *(stack[1:] for stack in stacks[1:])]

    def repeat_while(self, going, most, carried, step):
        def body(number, _, *values):
            goes_on, following, _ = step(number, *values)
            return number + 1, goes_on, *_own(following)

        first = (torch.zeros(()), going, *_own(carried))
        return while_loop(lambda number, goes_on, *_: goes_on & (number < most), body, first)[2:]


class Onnx:
    """A value is its name. Weights are in int8."""

    def __init__(self):
        self.g, self._numbers = Graph(), itertools.count()

    def _wrapped(self, x):
        return self.g.Mod(x, np.float32(MODULUS), fmod=1)

    def _float(self, x):
        return self.g.Cast(x, to=TensorProto.FLOAT)

    def _above(self, x, threshold):
        return self.g.Greater(x, np.float32(threshold))

    def add(self, x, y):
        return self._wrapped(self.g.Add(x, y))

    def multiply(self, x, y):
        return self.add(self.g.Mul(x, y), np.float32(1))

    def select(self, x, y):
        return self.g.Where(self.g.Greater(x, y), x, self.g.Neg(y))

    def linear(self, x, rows, columns):
        codes = (2 * weights(rows, columns)).astype(np.int8)
        return self._wrapped(self.g.MatMul(x, self.g.DequantizeLinear(codes, np.float32(0.5))))

    def gram(self, x, axis):
        turned = self.g.Transpose(x)
        return self._wrapped(self.g.MatMul(turned, x) if axis else self.g.MatMul(x, turned))

    def sum(self, x, axis):
        return self._wrapped(self.g.ReduceSum(x, [axis], keepdims=0))

    def total(self, x):
        return self._wrapped(self.g.ReduceSum(x, keepdims=0))

    def cumsum(self, x, axis):
        return self._wrapped(self.g.CumSum(x, np.int64(axis)))

    def length(self, x, axis):
        return self.g.Gather(self.g.Shape(x), np.int64(axis))

    def size(self, x, axis):
        return self._float(self.length(x, axis))

    def transpose(self, x, order):
        return self.g.Transpose(x, perm=order)

    def flatten(self, x):
        return self.g.Reshape(x, [-1])

    def flip(self, x, axis):
        return self.g.Slice(x, [-1], [-(2**62)], [axis], [-1])

    def cat(self, x, y, axis):
        return self.g.Concat(x, y, axis=axis)

    def grow(self, x, axis):
        return self.cat(x, self.g.Unsqueeze(self.sum(x, axis), [axis]), axis)

    def slice(self, x, axis, start, step):
        return self.g.Slice(x, [start], [2**62], [axis], [step])

    def rows(self, x, axis, rank, threshold):
        others = [other for other in range(rank) if other != axis]
        sums = self._wrapped(self.g.ReduceSum(x, others, keepdims=0)) if others else x
        return self.g.Compress(x, self._above(sums, threshold), axis=axis)

    def _places(self, x, threshold):
        return self.g.Transpose(self.g.NonZero(self._above(x, threshold)))

    def elements(self, x, threshold):
        return self.g.GatherND(x, self._places(x, threshold))

    def nonzero(self, x, threshold):
        return self._wrapped(self._float(self._places(x, threshold)))

    def prefix(self, x, axis, count):
        return self.g.Slice(x, [0], self.g.Unsqueeze(count, [0]), [axis])

    def overwrite(self, x, threshold):
        places = self._places(x, threshold)
        return self.g.ScatterND(x, places, self.flip(self.g.GatherND(x, places), 0))

    def count(self, x, limit):
        return self.g.Mod(self.g.Cast(self.g.Abs(self.total(x)), to=TensorProto.INT64), np.int64(limit))

    def holds(self, x):
        return self.g.Not(self.g.Equal(self.count(x, 4), np.int64(1)))

    def is_longer(self, x, axis, size):
        return self.g.Greater(self.length(x, axis), np.int64(size))

    def _subgraph(self, define, *types):
        nodes, names = self.g.proto.node, [f"inner{next(self._numbers)}" for _ in types]
        start = len(nodes)
        outputs = [onnx.ValueInfoProto(name=self.g.Identity(name)) for name in define(*names)]
        shapes = [None if element == TensorProto.FLOAT else () for element in types]
        inputs = list(map(helper.make_tensor_value_info, names, types, shapes))
        graph = helper.make_graph(nodes[start:], "body", inputs, outputs)
        del nodes[start:]
        return graph

    def _node(self, op, operands, count, **attributes):
        results = self.g.node(op, *operands, outputs=count, **attributes)
        return results if count > 1 else [results]

    def branch(self, holds, then, otherwise):
        then, otherwise = self._subgraph(then), self._subgraph(otherwise)
        return self._node("If", [holds], len(then.output), then_branch=then, else_branch=otherwise)

    def repeat(self, count, carried, step):
        return self._loop(count, None, carried, lambda going, *values: (going, *step(*values)))

    def repeat_while(self, going, most, carried, step):
        return self._loop(most, going, carried, lambda _, *values: step(*values))

    def _loop(self, count, going, carried, step):
        def define(number, goes_on, *values):
            goes_on, following, emitted = step(goes_on, self._float(number), *values)
            return [goes_on, *following, *emitted]

        body = self._subgraph(
            define, TensorProto.INT64, TensorProto.BOOL, *[TensorProto.FLOAT] * len(carried)
        )
        return self._node("Loop", [count, going, *carried], len(body.output) - 1, body=body)

    def scan(self, items, carried, step):
        types = [TensorProto.FLOAT] * (len(carried) + 1)
        body = self._subgraph(lambda *values: [*itertools.chain(*step(values[-1], *values[:-1]))], *types)
        return self._node("Scan", [*carried, items], len(body.output), body=body, num_scan_inputs=1)
