"""Ops that only move elements, on every kind of tensor."""

import math

import numpy as np

from litert_import.graphs import ints, options
from litert_import.sweep.draw import generator

# Not every op takes all the types.
COMMON_KINDS = ("float32", "float32", "int32", "qint8", "quint8")
KINDS = (*COMMON_KINDS, "int64", "qint16", "bool")


def move(*ops):
    return generator(*ops, tolerance=0)


def _any(d, shape, kinds=KINDS):
    return d.tensor(d.pick(*kinds), shape)


def _index_type(d):
    return d.pick(np.int32, np.int32, np.int64)


@move("RESHAPE")
def reshape(d):
    shape = d.shape()
    sizes, cut = d.random.permutation(shape).tolist(), d.between(0, len(shape))
    sizes = [*sizes[:cut], math.prod(sizes[cut:])]
    if d.chance():
        sizes[d.axis(len(sizes))] = -1
    kind = d.pick(*KINDS)
    given = options("Reshape", newShape=sizes) if d.chance(0.2) else d.setting(sizes)
    return d.apply(d.tensor(kind, shape), given, quant=d.quant(kind))


@move("SQUEEZE")
def squeeze(d):
    shape = tuple(d.pick(1, size) for size in d.shape(1, 5))
    axes = [axis - d.pick(0, len(shape)) for axis, size in enumerate(shape) if size == 1 and d.chance()]
    return d.apply(_any(d, shape), options("Squeeze", squeezeDims=axes))


@move("EXPAND_DIMS")
def expand_dims(d):
    return d.apply(_any(d, shape := d.shape()), np.array(d.axis(len(shape) + 1), _index_type(d)))


@move("TRANSPOSE")
def transpose(d):
    shape = d.shape(1, 6, 3)
    order = [axis - d.pick(0, 0, len(shape)) for axis in d.random.permutation(len(shape))]
    return d.apply(_any(d, shape), ints(*order))


@move("REVERSE_V2")
def reverse(d):
    shape = d.shape(1)
    first = d.between(0, len(shape) - 1)
    axes = [axis - d.pick(0, len(shape)) for axis in range(first, d.between(first + 1, len(shape)))]
    return d.apply(_any(d, shape), ints(*axes))


@move("SHAPE", "RANK")
def shape_and_rank(d):
    is_wide = d.op == "SHAPE" and d.chance()
    given = [options("Shape", outType=4 if is_wide else 2)] * (d.op == "SHAPE")
    return d.apply(_any(d, d.shape(int(d.op == "SHAPE"))), *given, dtype=np.int64 if is_wide else np.int32)


@move("ZEROS_LIKE")
def zeros_like(d):
    return d.apply(_any(d, d.shape(), ("float32", "int32", "int64")))


@move("FILL")
def fill(d):
    value = _any(d, (), ("float32", "int32", "int64", "bool", "qint8", "qint16"))
    return d.apply(d.setting(d.shape(0, 3), _index_type(d)), value, dtype=value.dtype, quant=value.quant)


@generator("RANGE")
def arange(d):
    start, count, sign = d.between(-9, 9), d.between(0, 20), d.pick(1, -1)
    dtype, step = d.pick((np.float32, d.pick(0.1, 0.25, 1, 1.7)), (np.int32, d.between(1, 4)), (np.int64, 3))
    ends = (start, start + sign * d.pick(count * step, count * step + 1), sign * step)
    return d.apply(*(d.setting(end, dtype) for end in ends))


@move("BROADCAST_TO")
def broadcast_to(d):
    own, other = d.broadcasting(2, 3)
    return d.apply(_any(d, own), d.setting(np.broadcast_shapes(own, other, (1,)), _index_type(d)), version=2)


@move("BROADCAST_ARGS")
def broadcast_args(d):
    dtype = _index_type(d)
    return d.apply(*(d.setting(shape, dtype) for shape in d.broadcasting()))


@move("TILE")
def tile(d):
    shape = d.shape(1, 3, 3)
    return d.apply(
        _any(d, shape, (*COMMON_KINDS, "int64", "bool")),
        d.setting([d.between(1, 3) for _ in shape[:2]] + [1] * (len(shape) - 2), _index_type(d))
        if len(shape) < 3
        else ints(2, 1, 3),
    )


@move("SELECT", "SELECT_V2")
def select(d):
    shapes = d.broadcasting(3)
    if d.op == "SELECT":
        shapes = [d.pick(shapes[0], shapes[0][:1], ()), shapes[0], shapes[0]]
    kind = d.pick(*KINDS)
    chosen, otherwise = (d.tensor(kind, shape) for shape in shapes[1:])
    return d.apply(d.tensor("bool", shapes[0]), chosen, otherwise, dtype=chosen.dtype, quant=chosen.quant)


@move("MATRIX_DIAG", "MATRIX_SET_DIAG")
def diagonal(d):
    kind, shape = d.pick(*COMMON_KINDS), d.shape(2)
    values = d.tensor(kind, (*shape[:-2], min(shape[-2:])))
    return d.apply(values) if d.op == "MATRIX_DIAG" else d.apply(d.tensor(kind, shape), values)


@move("CONCATENATION")
def concatenation(d):
    kind, shape = d.pick(*KINDS, "quint8"), d.shape(1)
    axis, shared = d.axis(len(shape)), d.quant(kind)

    def part():
        own = list(shape)
        own[axis] = d.size()
        return d.tensor(kind, tuple(own), shared if kind == "qint8" or d.chance(0.3) else None)

    return d.apply(
        *(part() for _ in range(d.between(1, 4))), options("Concatenation", axis=axis), quant=shared
    )


@move("PACK")
def pack(d):
    kind, shape, count = d.pick(*COMMON_KINDS, "int64", "qint16"), d.shape(0, 3), d.between(1, 4)
    quant, given = d.quant(kind), options("Pack", valuesCount=count, axis=d.axis(len(shape) + 1))
    return d.apply(*(d.tensor(kind, shape, quant) for _ in range(count)), given)


@move("UNPACK")
def unpack(d):
    axis = d.axis(len(shape := d.shape(1)))
    x = _any(d, shape, (*COMMON_KINDS, "qint16", "bool"))
    return d.apply(x, options("Unpack", num=shape[axis], axis=axis), outputs=int(shape[axis]))


@move("SPLIT", "SPLIT_V")
def split(d):
    shape, count = list(d.shape(1)), d.between(1, 4)
    axis, sizes = (
        d.axis(len(shape)),
        [2] * count if d.op == "SPLIT" else [d.between(0, 3) for _ in range(count - 1)] + [2],
    )
    shape[axis] = d.size(sum(sizes), sum(sizes))
    x = _any(d, tuple(shape), (*COMMON_KINDS, "qint16"))
    if d.op == "SPLIT":
        given = options("Split", numSplits=count)
        return d.apply(np.int32(axis), x, given, dtype=x.dtype, quant=x.quant, outputs=count)
    if d.chance():
        sizes[d.axis(count)] = -1
    return d.apply(
        x, d.setting(sizes, _index_type(d)), np.int32(axis), options("SplitV", numSplits=count), outputs=count
    )


@move("SLICE")
def plain_slice(d):
    shape, dtype = d.shape(1, 5), _index_type(d)
    starts = [d.between(0, size - 1) for size in shape]
    lengths = [d.pick(-1, d.between(1, size - start)) for size, start in zip(shape, starts, strict=True)]
    return d.apply(_any(d, shape), d.setting(starts, dtype), d.setting(lengths, dtype))


@move("STRIDED_SLICE")
def strided_slice(d):
    shape = d.shape(1, 4, 6)
    entries = [(d.pick("slice", "slice", "shrinkAxis"), size) for size in shape]
    first = d.between(0, len(shape))
    entries[first : d.between(first, len(shape))] = (
        [("ellipsis", 1)] if d.chance(0.3) else entries[first:][:0]
    )
    if not any(kind == "ellipsis" for kind, _ in entries):
        entries = [
            (d.pick("slice", "slice", "shrinkAxis"), size) for size in shape[: d.between(1, len(shape))]
        ]
    if d.chance(0.3):
        entries.insert(d.between(0, len(entries)), ("newAxis", 1))

    def ends(kind, size):
        if kind != "slice":
            return (index := d.axis(size)), index + 1, 1
        step, (low, high) = (
            d.pick(1, 1, 2, 3, -1, -2),
            sorted(d.random.choice(size + 2, 2, replace=False) - 1),
        )
        start, stop = (max(low, 0), high + 1) if step > 0 else (high, low)
        return *(end - size if end < size and (end < 0 or d.chance()) else end for end in (start, stop)), step

    def mask(holds):
        return sum(holds(kind) << bit for bit, (kind, _) in enumerate(entries))

    masks = {f"{name}Mask": mask(name.__eq__) for name in ("ellipsis", "newAxis", "shrinkAxis")}
    masks |= {f"{end}Mask": mask(lambda kind: kind == "slice" and d.chance(0.4)) for end in ("begin", "end")}
    vectors = np.transpose([ends(*entry) for entry in entries])
    return d.apply(_any(d, shape), *map(d.setting, vectors), options("StridedSlice", **masks))


@move("STRIDED_SLICE")
def slice_by_distance(d):
    shape = d.shape(1, 3, 6)
    starts = [d.between(0, size - 1) for size in shape]
    distances = [d.between(1, size - start) for size, start in zip(shape, starts, strict=True)]
    steps = ints(*(d.between(1, 2) for _ in shape))
    return d.apply(
        _any(d, shape), d.input(ints(*starts)), ints(*distances), steps, options("StridedSlice", offset=True)
    )


@move("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(d):
    kind, shape = d.pick("float32", "float32", "int32", "int64", "qint8", "bool"), d.shape(1)
    part, starts = (
        tuple(d.pick(size, d.between(1, size)) for size in shape),
        [d.between(-2, 6) for _ in shape],
    )
    return d.apply(d.tensor(kind, shape), d.tensor(kind, part), d.setting(starts, _index_type(d)))


@move("PAD", "PADV2")
def pad(d):
    kind, shape = d.pick(*COMMON_KINDS, "int64", "qint16"), d.shape(1, 5, 3)
    amounts, quant = (
        np.array([[d.pick(0, 0, 1, 3), d.pick(0, 0, 2)] for _ in shape], _index_type(d)),
        d.quant(kind),
    )
    filler = [d.tensor(kind, (), quant)] if d.op == "PADV2" else []
    given = d.setting(amounts, amounts.dtype) if len(shape) < 4 else amounts
    return d.apply(d.tensor(kind, shape), given, *filler, quant=quant)


@move("MIRROR_PAD")
def mirror_pad(d):
    shape, mode = d.shape(1, 3), d.between(0, 1)
    amounts = [[d.between(0, size - 1 + mode) for _ in range(2)] for size in shape]
    x = _any(d, shape, (*COMMON_KINDS, "int64", "qint16"))
    return d.apply(x, d.setting(amounts, _index_type(d)), options("MirrorPad", mode=mode))


@move("DILATE")
def dilate(d):
    kind, shape = d.pick(*KINDS), d.shape(1, 3)
    return d.apply(d.tensor(kind, shape), ints(*(d.between(1, 3) for _ in shape)), d.tensor(kind, ()))


@move("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def blocks_and_depth(d):
    block, (batch, height, width, depth) = d.between(1, 3), d.shape(4, 4, 3)
    is_deep = d.op == "DEPTH_TO_SPACE"
    shape = (
        (batch, height, width, depth * block**2)
        if is_deep
        else (batch, d.size(height * block, height * block), width * block, depth)
    )
    return d.apply(
        _any(d, shape, (*COMMON_KINDS, "int64")), options(d.op.title().replace("_", ""), blockSize=block)
    )


@move("SPACE_TO_BATCH_ND")
def space_to_batch(d):
    kind, shape = d.pick(*COMMON_KINDS, "int64", "qint16"), d.shape(3, 4)
    blocks, before = ([d.between(least, 3) for _ in shape[2:]] for least in (1, 0))
    amounts = [
        [low, -(size + low) % block] for size, block, low in zip(shape[1:-1], blocks, before, strict=True)
    ]
    return d.apply(d.tensor(kind, shape), ints(*blocks), d.setting(amounts))


@move("BATCH_TO_SPACE_ND")
def batch_to_space(d):
    batch, *sizes, depth = d.shape(3, 4, 4)
    blocks = [d.between(1, 3) for _ in sizes]
    crops = [
        [d.between(0, (size * block - 1) // 2) for _ in range(2)]
        for size, block in zip(sizes, blocks, strict=True)
    ]
    x = _any(d, (batch * math.prod(blocks), *sizes, depth), (*COMMON_KINDS, "int64", "qint16"))
    return d.apply(x, ints(*blocks), d.setting(crops))
