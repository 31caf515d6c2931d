"""ncnn's Vulkan layers."""

import struct
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.problem import X_SCALE, Array, Linear, pack_pairs
from benchmarks.trial import Run

_MAGIC = 7767517
_INT8_TAG = struct.pack("<I", 0x000D4B38)


def inner_product(linear: Linear) -> Run:
    layer = f"InnerProduct linear 1 1 x y 0={linear.n} 1=1 2={linear.codes.size} 8=2"
    return _load(layer, _int8_weights(linear), linear.x)


def convolution(linear: Linear) -> Run:
    """W8A8 as a 1×1 convolution. ncnn is given its own layout, with the channels first, free of charge."""
    layer = f"Convolution linear 1 1 x y 0={linear.n} 1=1 5=1 6={linear.codes.size} 8=2"
    run = _load(layer, _int8_weights(linear), linear.x.T.reshape(linear.k, 1, linear.m).copy())
    return lambda: run().reshape(linear.n, linear.m).T


def gemm(linear: Linear) -> Run:
    """Weights in blocks, with float activations."""
    layer = f"Gemm linear 1 1 x y 3=1 5=1 6=1 8={linear.n} 9={linear.k} 10=4 18={linear.bits}00"
    codes = pack_pairs(linear.codes) if linear.bits == 4 else linear.codes
    weights = _whole_words(codes) + bytes(4) + linear.bias.tobytes() + (1 / linear.blocks()[1]).tobytes()
    return _load(layer, weights, linear.x)


def _int8_weights(linear: Linear) -> bytes:
    """ncnn's scales are the reciprocals of ours."""
    floats = (linear.bias, 1 / linear.scales, 1 / X_SCALE)
    return _INT8_TAG + _whole_words(linear.codes) + b"".join(array.tobytes() for array in floats)


def _whole_words(codes: Array) -> bytes:
    return codes.tobytes() + bytes(-codes.size % 4)


def _load(layer: str, weights: bytes, x: Array) -> Run:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.num_threads = 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "linear.bin")
        path.write_bytes(weights)
        if net.load_param_mem(f"{_MAGIC}\n2 2\nInput input 0 1 x\n{layer}\n") or net.load_model(str(path)):
            raise RuntimeError("ncnn refused the layer")

    def run() -> Array:
        with net.create_extractor() as extractor:
            # The clone has the alignment between channels that ncnn expects.
            extractor.input("x", ncnn.Mat(x).clone())
            status, y = extractor.extract("y")
        if status:
            raise RuntimeError(f"ncnn failed with status {status}")
        return np.array(y)

    return run
