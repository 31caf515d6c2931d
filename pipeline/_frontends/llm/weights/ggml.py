"""Where ggml's blocks keep their codes and tables.

Each function takes blocks as `[count, bytes]`. It gives the codes in the weights' order, a byte each, and
then the bytes of each table of its format. A signed code is in two's complement.
"""

from collections.abc import Callable

import numpy as np

from pipeline_ir.dtypes import Array

Fields = tuple[Array, ...]


def _cut(blocks: Array, *sizes: int) -> list[Array]:
    """Parts of these sizes, and the rest."""
    return np.split(blocks, np.cumsum(sizes), axis=1)


def _spread(data: Array, bits: int, span: int, to: int = 0) -> Array:
    """Unpacks fields of `bits` bits into a byte each, shifted up to bit `to`.

    Each run of `span` bytes gives the lowest field of all its bytes, then the next field of all, and so on.
    """
    # Several bytes at a time are as quick to shift as one.
    lane = np.dtype(f"u{min(span, 8)}")
    words = np.ascontiguousarray(data).view(lane).reshape(-1, span // lane.itemsize)
    mask = np.full(lane.itemsize, (1 << bits) - 1 << to, np.uint8).view(lane)[0]
    runs = [(words >> at - to if at >= to else words << to - at) & mask for at in range(0, 8, bits)]
    return np.stack([run.view(f"V{span}") for run in runs], 1).view(np.uint8).reshape(len(data), -1)


def _five_bits(high: Array, low: Array) -> Array:
    codes: Array = np.unpackbits(high, axis=1, bitorder="little") * np.uint8(16) | _spread(low, 4, 16)
    return codes


def _steps_and_minimums(packed: Array) -> Array:
    """Eight pairs of 6 bits. The last four keep their high bits above the first four."""
    first, last = packed[:, :8], _spread(packed[:, 8:], 4, 4)
    halves = np.stack([first & 63, last | first >> 6 << 4], 1).reshape(-1, 2, 2, 4)
    return halves.transpose(0, 1, 3, 2).reshape(-1, 16)


def _q4_0(blocks: Array) -> Fields:
    scale, codes = _cut(blocks, 2)
    return _spread(codes, 4, 16) ^ 8, scale


def _nibbles(blocks: Array) -> Fields:
    """A table's bytes, and then 32 codes of 4 bits."""
    return _spread(blocks[:, -16:], 4, 16), blocks[:, :-16]


def _q5_0(blocks: Array) -> Fields:
    scale, high, low = _cut(blocks, 2, 4)
    return _five_bits(~high, low), scale


def _q5_1(blocks: Array) -> Fields:
    pair, high, low = _cut(blocks, 4, 4)
    return _five_bits(high, low), pair


def _q8_0(blocks: Array) -> Fields:
    scale, codes = _cut(blocks, 2)
    return codes, scale


def _q2_k(blocks: Array) -> Fields:
    steps, codes, pair = _cut(blocks, 16, 64)
    return _spread(codes, 2, 32), steps, pair


def _q3_k(blocks: Array) -> Fields:
    high, low, steps_low, steps_high, scale = _cut(blocks, 32, 64, 8, 4)
    steps = _spread(steps_low, 4, 8) | _spread(steps_high, 2, 4, to=4)
    return _spread(low, 2, 32) | _spread(~high, 1, 32, to=2), steps - 32, scale


def _q4_k(blocks: Array) -> Fields:
    pair, steps, codes = _cut(blocks, 4, 12)
    return _spread(codes, 4, 32), _steps_and_minimums(steps), pair


def _q5_k(blocks: Array) -> Fields:
    pair, steps, high, low = _cut(blocks, 4, 12, 32)
    return _spread(low, 4, 32) | _spread(high, 1, 32, to=4), _steps_and_minimums(steps), pair


def _q6_k(blocks: Array) -> Fields:
    low, high, steps, scale = _cut(blocks, 128, 64, 16)
    return _spread(low, 4, 64) | _spread(high ^ 0xAA, 2, 32, to=4), steps, scale


def _iq4_xs(blocks: Array) -> Fields:
    scale, steps_high, steps_low, codes = _cut(blocks, 2, 2, 4)
    steps = _spread(steps_low, 4, 1) | _spread(steps_high, 2, 1, to=4)
    return _spread(codes, 4, 16), steps - 32, scale


SPLITTERS: dict[str, Callable[[Array], Fields]] = {
    **dict.fromkeys(("F32", "F16", "BF16"), lambda blocks: (blocks,)),
    "Q4_0": _q4_0,
    "Q4_1": _nibbles,
    "Q5_0": _q5_0,
    "Q5_1": _q5_1,
    "Q8_0": _q8_0,
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k,
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
    "IQ4_NL": _nibbles,
    "IQ4_XS": _iq4_xs,
    "MXFP4": _nibbles,
}
