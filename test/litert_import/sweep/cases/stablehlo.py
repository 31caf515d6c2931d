"""The builtins that are StableHLO's ops."""

import numpy as np

from litert_import.graphs import Graph, options
from litert_import.sweep.draw import generator

_COMBINERS = ("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")
_KINDS = ("float32", "float32", "int32", "int64", "int8")


def _small(d, kind, shape):
    return d.tensor(kind, shape, low=-2, high=2)


def _body(d, kind, op):
    """Without an op, it gives its second input."""
    body = Graph(d.graph)
    old, new = (body.input(np.zeros((), kind)) for _ in range(2))
    return body.returns(body.op(op, old, new) if op else new)


@generator(*_COMBINERS)
def arithmetic(d):
    kind, shape = d.pick(*_KINDS, "float16", "float64", "int16", "uint8"), d.shape(1)
    return d.apply(*(d.tensor(kind, shape, low=0, high=11) for _ in range(2)))


@generator("STABLEHLO_AND", "STABLEHLO_SHIFT_LEFT")
def bits(d):
    kind, shape = d.pick("int8", "int16", "int32"), d.shape(1)
    return d.apply(d.tensor(kind, shape), d.tensor(kind, shape, low=0, high=7))


@generator("STABLEHLO_PAD", tolerance=0)
def pad(d):
    kind, shape = d.pick(*_KINDS, "qint8"), d.shape(1, 3)
    before, after = ([d.between(-((size - 1) // 2), 2) for size in shape] for _ in range(2))
    gaps = [d.between(0, 2) for _ in shape]
    given = options("StablehloPad", edgePaddingLow=before, edgePaddingHigh=after, interiorPadding=gaps)
    return d.apply(d.tensor(kind, shape), d.tensor(kind, ()), given)


@generator("REDUCE_WINDOW", "STABLEHLO_REDUCE_WINDOW")
def reduce_window(d):
    function, shape = d.between(1, 6), tuple(d.size(3, 6) for _ in range(d.between(1, 3)))
    kind = "bool" if function > 4 else d.pick(*_KINDS[:4])
    kernel, strides, dilations, spacings = ([d.between(1, 2) for _ in shape] for _ in range(4))
    operands = _small(d, kind, shape), _small(d, kind, ())
    if d.op == "REDUCE_WINDOW":
        geometry = np.array([kernel, strides, dilations], np.int64)
        return d.apply(*operands, *geometry, options("ReduceWindow", reduceFunction=function))
    body = _body(d, kind, (*_COMBINERS, "LOGICAL_AND", "LOGICAL_OR")[function - 1])
    given = options(
        "StablehloReduceWindow",
        windowDimensions=kernel,
        windowStrides=strides,
        baseDilations=spacings,
        windowDilations=dilations,
        padding=[d.between(0, 2) for _ in 2 * shape],
        bodySubgraphIndex=body,
    )
    return d.apply(*operands, given)


def _windows(d):
    """An operand's shape, indices into it, and the sizes and the axes of windows."""
    shape, batch = d.shape(1, 3), d.shape(1, 2, 3)
    indexed = d.random.permutation(len(shape))[: d.between(1, len(shape))].tolist()
    collapsed = [axis for axis in sorted(indexed) if d.chance()]
    lengths = [
        1 if axis in collapsed else d.pick(int(size), d.between(1, size)) for axis, size in enumerate(shape)
    ]
    rank = len(batch) + len(shape) - len(collapsed)
    window = sorted(d.random.permutation(rank)[: len(shape) - len(collapsed)].tolist())
    vector = d.pick(len(batch), d.between(0, len(batch)))
    own = (*batch[:vector], len(indexed), *batch[vector:])
    indices = d.tensor(d.pick("int32", "int64"), own, low=-1, high=max(shape))
    sizes, rest = iter(size for axis, size in enumerate(lengths) if axis not in collapsed), iter(batch)
    windows = tuple(next(sizes if axis in window else rest) for axis in range(rank))
    return shape, indices, lengths, windows, (window, collapsed, indexed, vector)


@generator("STABLEHLO_GATHER", tolerance=0)
def gather(d):
    shape, indices, lengths, windows, numbers = _windows(d)
    fields = dict(
        zip(("offsetDims", "collapsedSliceDims", "startIndexMap", "indexVectorDim"), numbers, strict=True)
    )
    return d.apply(
        d.tensor(d.pick(*_KINDS), shape),
        indices,
        options("StablehloGather", sliceSizes=lengths, **fields),
        shape=windows,
    )


@generator("STABLEHLO_SCATTER")
def scatter(d):
    kind, (shape, indices, _, windows, numbers) = d.pick(*_KINDS[:4]), _windows(d)
    names = ("updateWindowDims", "insertedWindowDims", "scatterDimsToOperandDims", "indexVectorDim")
    body = _body(d, kind, d.pick(None, None, *_COMBINERS))
    given = options(
        "StablehloScatter", **dict(zip(names, numbers, strict=True)), updateComputationSubgraphIndex=body
    )
    return d.apply(_small(d, kind, shape), indices, _small(d, kind, windows), given)


@generator("STABLEHLO_RNG_BIT_GENERATOR")
def random_bits(d):
    algorithm = d.between(0, 2)
    state = d.array("uint64", (2 if algorithm == 2 else d.between(2, 3),), low=2**32 - 2, high=2**63)
    dtype = d.pick(np.int32, np.uint32, np.int64, np.uint64)
    outputs = [d.graph.tensor(np.uint64, state.shape), d.graph.tensor(dtype, d.shape(1, 3))]
    return d.apply(d.input(state), options("StablehloRngBitGenerator", algorithm=algorithm), outputs=outputs)
