"""Gathers and scatters, and the ops that pick elements by their values."""

import numpy as np

from litert_import.graphs import options
from litert_import.sweep.cases.moves import COMMON_KINDS, KINDS, move
from litert_import.sweep.draw import generator


def _indices(d, shape, sizes, dtype=np.int32):
    array = d.random.integers(0, sizes, shape).astype(dtype)
    return d.graph.constant(array) if d.chance(0.3) and not d.has_ranges else d.input(array, shape=shape)


@move("GATHER")
def gather(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    batch = d.pick(0, d.between(0, axis % len(shape)))
    own = (*shape[:batch], *d.shape(0, 2, 3))
    indices = _indices(d, own, shape[axis], d.pick(np.int16, np.int32, np.int64))
    given = options("Gather", axis=axis, batchDims=batch - d.pick(0, len(own) * (batch < len(own))))
    return d.apply(d.tensor(d.pick(*KINDS), shape), indices, given)


@move("GATHER")
def gather_narrow_rows(d):
    shape, quant = (d.between(1, 5), 2 * d.between(1, 4)), d.quant("qint4")
    table = d.graph.constant(d.array("int4", shape), quant)
    return d.apply(table, _indices(d, d.shape(0, 2), shape[0]), options("Gather"), dtype=np.int8, quant=quant)


@move("GATHER_ND")
def gather_nd(d):
    depth = d.between(1, len(shape := d.shape(1)))
    indices = _indices(d, (*d.shape(0, 2, 3), depth), shape[:depth], d.pick(np.int16, np.int32, np.int64))
    return d.apply(d.tensor(d.pick(*KINDS), shape), indices)


@move("HASHTABLE_LOOKUP")
def hashtable_lookup(d):
    rows = d.tensor(d.pick("float32", "int32"), shape := d.shape(1, 2))
    keys = d.input(
        np.sort(d.random.choice(12, shape[0], replace=False) - 4).astype(np.int32), shape=shape[:1]
    )
    outputs = [d.graph.tensor(rows.dtype), d.graph.tensor(np.uint8)]
    return d.apply(d.tensor("int32", (d.size(1, 12),), low=-6, high=9), keys, rows, outputs=outputs)


@move("ONE_HOT")
def one_hot(d):
    kind, shape, depth = (
        d.pick("float32", "int32", "int64", "bool", "int8", "uint8"),
        d.shape(0, 3),
        d.between(1, 6),
    )
    indices = d.tensor(d.pick("int32", "int64"), shape, low=-1, high=depth)
    given = options("OneHot", axis=d.between(-1, len(shape)))
    return d.apply(
        indices, d.setting(depth), d.tensor(kind, ()), d.tensor(kind, ()), given, dtype=np.dtype(kind)
    )


@move("REVERSE_SEQUENCE")
def reverse_sequence(d):
    time, batch = d.random.permutation(len(shape := d.shape(2)))[:2]
    lengths = _indices(d, (shape[batch],), shape[time] + 1, d.pick(np.int32, np.int64))
    x = d.tensor(d.pick("float32", "int32", "int64", "quint8", "qint16"), shape)
    return d.apply(x, lengths, options("ReverseSequence", seqDim=time, batchDim=batch))


@generator("SCATTER_ND")
def scatter_nd(d):
    shape, batch = d.shape(1, 3), d.pick(d.shape(1, 2, 3), (d.size(70, 90),))
    depth, kind = d.between(1, len(shape)), d.pick(*COMMON_KINDS, "int64", "bool")
    updates = d.tensor(kind, (*batch, *shape[depth:]))
    indices = _indices(d, (*batch, depth), shape[:depth])
    return d.apply(indices, updates, d.setting(shape), dtype=updates.dtype, quant=updates.quant)


@move("SPARSE_TO_DENSE")
def sparse_to_dense(d):
    kind, shape, dtype = d.pick(*COMMON_KINDS, "int64"), d.shape(1, 3), d.pick(np.int32, np.int64)
    count = d.size()
    indices = _indices(
        d, d.pick((count,), (count, 1)) if len(shape) == 1 else (count, len(shape)), shape, dtype
    )
    values = d.tensor(kind, d.pick((), (count,)))
    operands = indices, d.setting(shape, dtype), values, d.tensor(kind, ())
    return d.apply(*operands, options("SparseToDense"), dtype=values.dtype, quant=values.quant)


@generator("SEGMENT_SUM")
def segment_sum(d):
    shape = d.shape(1, 3, 8)
    ids = np.cumsum([0, *d.random.integers(0, 2, shape[0] - 1)]).astype(np.int32)
    x = d.tensor(d.pick("float32", "int32"), shape, low=0, high=99)
    return d.apply(x, d.input(ids, shape=shape[:1]) if d.has_ranges else d.setting(ids))


@generator(*(f"UNSORTED_SEGMENT_{name}" for name in ("MAX", "MIN", "PROD", "SUM")))
def unsorted_segments(d):
    shape, count = d.shape(1, 3, 3), d.between(1, 5)
    ids = d.tensor("int32", shape[: d.between(1, len(shape))], low=-1, high=count - 1)
    return d.apply(d.tensor(d.pick("float32", "int32"), shape, low=-2, high=2), ids, d.setting(count))


@move("TOPK_V2")
def top_k(d):
    shape = (*d.shape(0, 2, 3), d.size(1, 12))
    x = d.tensor(d.pick(*COMMON_KINDS, "int64", "qint16"), shape, edges=(1, 2))
    outputs = [d.graph.tensor(x.dtype, quant=x.quant), d.graph.tensor(d.pick(np.int32, np.int32, np.int16))]
    return d.apply(x, d.setting(d.between(1, shape[-1])), outputs=outputs)


@move("UNIQUE")
def unique(d):
    x, is_wide = d.tensor(d.pick(*COMMON_KINDS, "int64"), (d.size(1, 12),), edges=(1, 2)), d.chance()
    outputs = [d.graph.tensor(x.dtype, quant=x.quant), d.graph.tensor(np.int64 if is_wide else np.int32)]
    return d.apply(x, options("Unique", idxOutType=4 if is_wide else 2), outputs=outputs)


@move("WHERE")
def where(d):
    return d.apply(d.tensor(d.pick("bool", "bool", *COMMON_KINDS), d.shape(1, 3), edges=(0,)), dtype=np.int64)


@generator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(d):
    """The scores differ, since the order of equal ones is that of a heap in C++'s library."""
    count, is_soft = d.size(1, 40), d.op.endswith("V5")
    boxes = d.tensor("float32", (count, 4), low=0, high=4, edges=(1, 2) * d.chance(0.3))
    scores = d.input(d.array("float32", (count,), low=0, high=1), shape=(count,))
    limits = [d.pick(0, 0.3, 0.5, 1), d.pick(-np.inf, 0, 0.4, 0.4, 1), *[d.pick(0, 0.5, 0.1)] * is_soft]
    outputs = [d.graph.tensor(dtype) for dtype in (np.int32, *[np.float32] * is_soft, np.int32)]
    settings = [d.setting(limit, np.float32) for limit in limits]
    return d.apply(boxes, scores, d.setting(d.between(1, 12)), *settings, outputs=outputs)


@generator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", tolerance=None)
def random(d):
    seeds = options("Random", seed=d.between(0, 1), seed2=d.between(0, 1))
    if d.op != "MULTINOMIAL":
        return d.apply(d.setting(d.shape(1, 3)), seeds, dtype=np.float32)
    logits = d.tensor("float32", d.shape(2, 2))
    return d.apply(logits, d.setting(d.between(1, 5)), seeds, dtype=d.pick(np.int32, np.int64))


@generator("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(d):
    shape, table, count = d.shape(1, 3, 3), d.shape(2, 3), d.size(1, 8)
    places = np.sort(d.random.integers(0, np.prod(shape), count))
    coordinates = d.input(
        np.stack(np.unravel_index(places, shape), 1).astype(np.int32), shape=(count, len(shape))
    )
    weights, given = (
        d.tensor("float32", (count,), low=0.1, high=2),
        options("EmbeddingLookupSparse", combiner=d.between(0, 2)),
    )
    operands = (
        _indices(d, (count,), table[0]),
        coordinates,
        d.setting(shape),
        weights,
        d.tensor("float32", table),
    )
    return d.apply(*operands, given, dtype=np.float32)
