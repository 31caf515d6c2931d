"""Random weights in each stored format, with their values by the format's own definition."""

import gguf
import numpy as np

from backend.harness import module_of
from pipeline._frontends.llm import weights
from pipeline._tensor_ops.tensor import Tensor

GGML = (
    *("F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"),
    *("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"),
)
FORMATS = (*GGML, "GPTQ", "AWQ")


def ggml_bytes(kind, rows, columns, seed=0, largest=np.inf):
    """Random bytes, in blocks whose weights are all zero or normal numbers under `largest`."""
    random, number = np.random.default_rng(seed), gguf.GGMLQuantizationType[kind]
    size, nbytes = gguf.GGML_QUANT_SIZES[number]
    blocks, wanted = np.empty((0, nbytes), np.uint8), rows * columns // size
    while len(blocks) < wanted:
        drawn = random.integers(0, 256, (wanted, nbytes), np.uint8)
        with np.errstate(all="ignore"):
            sizes = np.abs(gguf.dequantize(drawn, number))
        is_usual = (sizes < largest) & ((sizes == 0) | (sizes > 2.0**-120))
        blocks = np.concatenate([blocks, drawn[is_usual.all(1)]])
    return blocks[:wanted].reshape(rows, -1)


def in_words(codes, bits):
    """Packs the last axis into one stream of bits, low first."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1, 32)
    return (stream << np.arange(32)).sum(-1).astype(np.uint32).view(np.int32)


def grouped(rows, columns, bits, groups, seed):
    """Codes `[columns, rows]`, zero points and scales `[group, rows]`, and the weights' values."""
    random = np.random.default_rng(seed)
    codes, zeros = (random.integers(0, 1 << bits, (size, rows)) for size in (columns, groups.max() + 1))
    scales = (random.normal(size=zeros.shape) / (1 << bits)).astype(np.float16)
    return codes, zeros, scales, ((codes - zeros[groups]).astype(np.float32) * scales[groups]).T


def gptq(rows, columns, seed=0, bits=4, group_size=32, version=1, shuffled=False):
    groups = np.arange(columns, dtype=np.int32) // (columns if group_size == -1 else group_size)
    groups = np.random.default_rng(seed).permutation(groups) if shuffled else groups
    codes, zeros, scales, values = grouped(rows, columns, bits, groups, seed)
    tensors = in_words(codes.T, bits).T, in_words(zeros - (version == 1), bits), scales
    options = {"bits": bits, "group_size": group_size, "version": version}
    return weights.from_gptq(*tensors, groups if shuffled else None, **options), values


def awq(rows, columns, seed=0, group_size=32):
    codes, zeros, scales, values = grouped(rows, columns, 4, np.arange(columns) // group_size, seed)
    order = np.arange(rows).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    tensors = in_words(codes[:, order], 4), in_words(zeros[:, order], 4), scales
    return weights.from_awq(*tensors, group_size=group_size), values


def random_matrix(kind, rows, columns, seed=0, largest=100.0):
    """A `Matrix`, and its values in f32."""
    if kind in ("GPTQ", "AWQ"):
        return (gptq if kind == "GPTQ" else awq)(rows, columns, seed)
    data = ggml_bytes(kind, rows, columns, seed, largest)
    return weights.from_gguf(kind, data, columns), gguf.dequantize(data, gguf.GGMLQuantizationType[kind])


def with_outliers(*shape):
    """Blocks of very different sizes, as outliers make them."""
    random = np.random.default_rng(0)
    return (random.normal(size=shape) * np.exp(random.normal(size=shape))).astype(np.float32)


def rounded(x, block=32):
    """What a linear makes of its input in int8."""
    blocks = np.float32(x).reshape(*x.shape[:-1], -1, block)
    scales = np.maximum(np.abs(blocks).max(-1, keepdims=True), np.float32(2**-119)) * np.float32(1 / 127)
    return (np.rint(blocks * (1 / scales)) * scales.astype(float)).reshape(x.shape)


def layers(body, *inputs):
    """A module whose `body` takes a `Tensor` for each array, and returns a list of them."""

    def results(*values):
        return [
            y.value for y in body(*(Tensor(x, array.dtype) for x, array in zip(values, inputs, strict=True)))
        ]

    return module_of(results, *inputs)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.astype(np.float32).view(np.uint32))
