"""ggml's Vulkan backend, from the llama.cpp that `make bench` installs."""

import ctypes
import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.problem import GROUP, Array, Linear
from benchmarks.trial import Run

LIBRARY = Path(__file__).resolve().parents[2] / ".tools/llama.cpp/lib/libggml.so"

_F32, _Q4_0, _Q8_0 = 0, 2, 8
_PRECISION_F32 = 10
_CONTEXT_BYTES = 16 << 20


class _InitParameters(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


class _Graph:
    """A ggml graph on the first Vulkan device."""

    def __init__(self, cooperative_matrices: bool) -> None:
        # Unless it is named, a software device is skipped.
        os.environ.setdefault("GGML_VK_VISIBLE_DEVICES", "0")
        if not cooperative_matrices:
            os.environ["GGML_VK_DISABLE_COOPMAT"] = os.environ["GGML_VK_DISABLE_COOPMAT2"] = "1"
        self._library = ctypes.CDLL(str(LIBRARY))
        if self.call("backend_vk_get_device_count", result=ctypes.c_int) < 1:
            raise RuntimeError("ggml finds no Vulkan device")
        self.backend = self.call("backend_vk_init", 0)
        self.context = self.call("init", _InitParameters(_CONTEXT_BYTES, None, True))
        self.handle = self.call("new_graph", self.context)

    def call(self, name: str, *arguments: object, result: Any = ctypes.c_void_p) -> Any:
        """Every integer travels as a full word, which suits the pointers, sizes and enums that we pass."""
        function = getattr(self._library, f"ggml_{name}")
        function.restype = result
        return function(*(ctypes.c_void_p(value) if isinstance(value, int) else value for value in arguments))

    def matrix(self, kind: int, rows: int, columns: int) -> Any:
        return self.call("new_tensor_2d", self.context, kind, columns, rows)

    def copy(self, direction: str, tensor: Any, array: Array) -> None:
        self.call(f"backend_tensor_{direction}", tensor, array.ctypes.data, 0, array.nbytes)

    def compute(self) -> None:
        if status := self.call("backend_graph_compute", self.backend, self.handle, result=ctypes.c_int):
            raise RuntimeError(f"ggml failed with status {status}")


def linear(linear: Linear, cooperative_matrices: bool = False) -> Run:
    graph, x_data = _Graph(cooperative_matrices), np.pad(linear.x, ((0, 0), (0, -linear.k % GROUP)))
    x, bias = graph.matrix(_F32, *x_data.shape), graph.matrix(_F32, 1, linear.n)
    weights = graph.matrix(_Q4_0 if linear.bits == 4 else _Q8_0, linear.n, x_data.shape[1])
    product = graph.call("mul_mat", graph.context, weights, x)
    graph.call("mul_mat_set_prec", product, _PRECISION_F32)
    y = graph.call("add", graph.context, product, bias)
    graph.call("build_forward_expand", graph.handle, y)
    graph.call("backend_alloc_ctx_tensors", graph.context, graph.backend)
    graph.copy("set", weights, _blocks(linear))
    graph.copy("set", bias, linear.bias)
    y_data = np.empty((linear.m, linear.n), np.float32)

    def run() -> Array:
        graph.copy("set", x, x_data)
        graph.compute()
        graph.copy("get", y, y_data)
        return y_data

    return run


def _blocks(linear: Linear) -> Array:
    """Each block is an f16 scale and 32 codes. Q4_0 keeps the first 16 in the low halves of its bytes."""
    codes, scales = linear.blocks()
    if linear.bits == 4:
        low, high = np.split((codes + 8).astype(np.uint8), 2, axis=2)
        codes = low | high << 4
    return np.concatenate([scales.astype(np.float16)[..., None].view(np.uint8), codes.view(np.uint8)], axis=2)
