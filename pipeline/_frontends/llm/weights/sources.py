"""A `Matrix` from each kind of stored tensor."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pipeline._frontends.llm.weights import formats
from pipeline._frontends.llm.weights.ggml import SPLITTERS
from pipeline._frontends.llm.weights.matrix import Matrix
from pipeline_errors import CompileError, ModelError, UsageError
from pipeline_ir.dtypes import Array, type_name

_FLOATS = ("float32", "float16", "bfloat16")
_GROUP = 32
# Which of a word's eight pieces holds each of AWQ's outputs.
_AWQ_PLACES = np.array([0, 4, 1, 5, 2, 6, 3, 7], np.uint32)


def check_gguf_type(kind: str) -> None:
    if kind not in SPLITTERS:
        raise CompileError(f"weights of type {kind} are not supported. These are: {', '.join(SPLITTERS)}")


def from_gguf(kind: str, data: Array, columns: int) -> Matrix:
    """A tensor of the ggml type with this name. All its axes but the fastest are rows."""
    # The rest of this package serves without the `llm` extra.
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    check_gguf_type(kind)
    block_weights, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
    width = columns // block_weights * block_bytes
    if not width or columns % block_weights or data.nbytes % width:
        raise ModelError(f"{data.nbytes} bytes of {kind} are not whole rows of {columns} weights")
    data = np.asarray(data).reshape(-1).view(np.uint8).reshape(-1, width)

    def read(rows: Array) -> list[Array]:
        fields = SPLITTERS[kind](data[rows].reshape(-1, block_bytes))
        return [np.ascontiguousarray(field).reshape(len(rows), -1) for field in fields]

    return Matrix(formats.GGML[kind], np.arange(len(data)), columns, read, data)


def from_array(array: Array) -> Matrix:
    """Floats, in their own type."""
    _check_floats(array)
    form = formats.floats(type_name(array.dtype))
    return Matrix(form, np.arange(len(array)), array.shape[1], lambda rows: [array[rows]], array)


def quantized(array: Array, scheme: str) -> Matrix:
    """Floats, rounded to the nearest as llama.cpp does: "int4" to its Q4_0, and "int8" to its Q8_0."""
    _check_floats(array)
    if scheme not in _SCHEMES:
        raise UsageError(f"weights cannot be quantized to {scheme!r}, only to {' or '.join(_SCHEMES)}")
    (bits, quantize), columns = _SCHEMES[scheme], array.shape[1]

    def read(rows: Array) -> list[Array]:
        values = np.pad(array[rows].astype(np.float32), [(0, 0), (0, -columns % _GROUP)])
        with np.errstate(all="ignore"):
            codes, scales = quantize(values.reshape(-1, _GROUP))
            scales = scales.astype(np.float16)
        if not np.isfinite(scales).all():
            raise ModelError(
                "weights that are not finite, or too large for an f16 scale, cannot be quantized"
            )
        return [codes.reshape(len(rows), -1)[:, :columns], scales.reshape(len(rows), -1)]

    return Matrix(formats.symmetric(bits, _GROUP), np.arange(len(array)), columns, read, array)


def from_gptq(
    qweight: Array,
    qzeros: Array,
    scales: Array,
    g_idx: Array | None = None,
    *,
    bits: int,
    group_size: int,
    version: int = 1,
) -> Matrix:
    """A `group_size` of -1 is a whole row. Version 1 stores each zero point less one."""
    if bits not in (2, 3, 4, 8):
        raise CompileError(f"GPTQ weights of {bits} bits are not supported")
    _check_words("GPTQ", qweight, qzeros, scales)
    columns, rows = qweight.shape[0] * 32 // bits, qweight.shape[1]
    groups = np.arange(columns) // (group_size if group_size > 0 else columns) if g_idx is None else g_idx
    _check_shapes("GPTQ", (groups, (columns,)), (qzeros, (len(scales), -(-rows * bits // 32))))

    def codes(numbers: Array) -> Array:
        return _unpack(qweight[:, numbers].T, bits)

    zeros = _unpack(qzeros, bits)[:, :rows] + np.uint8(version == 1) & (1 << bits) - 1
    return _with_zero_points("GPTQ", qweight, codes, zeros, scales, groups, bits)


def from_awq(qweight: Array, qzeros: Array, scales: Array, *, group_size: int) -> Matrix:
    """4 bits, in the layout that AWQ calls GEMM."""
    _check_words("AWQ", qweight, qzeros, scales)
    columns, rows = qweight.shape[0], qweight.shape[1] * 8
    _check_shapes("AWQ", (qzeros, (len(scales), rows // 8)))

    def pieces(words: Array, numbers: Array) -> Array:
        return (words.view(np.uint32)[:, numbers // 8] >> 4 * _AWQ_PLACES[numbers % 8]).astype(np.uint8) & 15

    groups = np.arange(columns) // (group_size if group_size > 0 else columns)
    zeros = pieces(qzeros, np.arange(rows))
    return _with_zero_points("AWQ", qweight, lambda x: pieces(qweight, x).T, zeros, scales, groups, 4)


def _with_zero_points(
    kind: str,
    data: Array,
    codes: Callable[[Array], Array],
    zeros: Array,
    scales: Array,
    groups: Array,
    bits: int,
) -> Matrix:
    """Tables are `[group, row]`. The columns are sorted by group, so that each group is a run."""
    _check_shapes(kind, (scales, zeros.shape))
    if groups.min() < 0 or groups.max() >= len(scales):
        raise ModelError(f"{kind} weights have groups up to {groups.max()}, but {len(scales)} rows of scales")
    order = None if (np.diff(groups) >= 0).all() else np.argsort(groups, kind="stable")
    groups, half = np.sort(groups), np.uint8(1 << bits - 1)
    run = math.gcd(*np.flatnonzero(np.diff(groups)) + 1) or len(groups)
    centred = (zeros - half).view(np.int8)
    tables, form = [scales], formats.symmetric(bits, run, type_name(scales.dtype))
    if centred.any():
        tables, form = [centred, scales], formats.with_zero_points(bits, run, type_name(scales.dtype))

    def read(rows: Array) -> list[Array]:
        ordered = codes(rows) if order is None else np.take(codes(rows), order, axis=1)
        return [ordered - half, *(np.ascontiguousarray(table[:, rows][groups[::run]].T) for table in tables)]

    return Matrix(form, np.arange(zeros.shape[1]), len(groups), read, data, order)


def _unpack(words: Array, bits: int) -> Array:
    """The codes in each row of words, low bits first. One of 3 bits may go on in the next word."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if 8 % bits:
        stream = np.unpackbits(data, axis=1, bitorder="little", count=data.shape[1] * 8 // bits * bits)
        return np.asarray(sum(stream[:, n::bits] << n for n in range(bits)))
    return np.stack([data >> at & (1 << bits) - 1 for at in range(0, 8, bits)], -1).reshape(len(data), -1)


def _to_int4(groups: Array) -> tuple[Array, Array]:
    """The weight of the greatest size becomes -8, whatever its sign."""
    scales = np.take_along_axis(groups, np.abs(groups).argmax(1, keepdims=True), 1) / -8
    codes = (groups * np.where(scales == 0, 0, 1 / scales) + 8.5).astype(np.int8)
    return np.minimum(codes, 15) - 8, scales


def _to_int8(groups: Array) -> tuple[Array, Array]:
    scales = np.abs(groups).max(1, keepdims=True) / 127
    # Truncating twice the value tells exactly whether its fraction reaches a half.
    doubled = (groups * np.where(scales == 0, 0, 1 / scales) * 2).astype(np.int16)
    return (doubled + (doubled > 0) >> 1).astype(np.int8), scales


_SCHEMES = {"int4": (4, _to_int4), "int8": (8, _to_int8)}


def _check_floats(array: Array) -> None:
    if array.ndim != 2 or array.dtype.name not in _FLOATS:
        raise ModelError(f"weights must be a matrix of f32, f16 or bf16, not {_describe(array)}")


def _check_words(kind: str, qweight: Array, qzeros: Array, scales: Array) -> None:
    _check_floats(scales)
    for words in (qweight, qzeros):
        if words.ndim != 2 or not words.size or words.dtype.name not in ("int32", "uint32"):
            raise ModelError(f"{kind} codes must be a matrix of int32, not {_describe(words)}")


def _check_shapes(kind: str, *pairs: tuple[Array, Sequence[int]]) -> None:
    for array, shape in pairs:
        if array.shape != shape:
            raise ModelError(f"{kind} weights need a tensor of shape {list(shape)}, not {_describe(array)}")


def _describe(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"
