"""Networks with random weights, written as the files that quantizers make."""

from pathlib import Path

import gguf
import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.problem import Array

_WIDTH, _VOCABULARY, _CHOSEN_EXPERTS = 2048, 16384, 8
# MobileNetV2's stages: the expansion, the channels, the blocks, and the first block's stride.
_STAGES = (
    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1),
)  # fmt: skip


def llama_layer(
    path: Path, kind: str, *, inner: int = 8192, heads: int = 32, head_width: int = 64, experts: int = 0
) -> None:
    """One layer, by default of Llama 3.2 1B. Four heads share their keys."""
    from backend.stored import ggml_bytes
    from language.conversion import write_gguf

    def matrix(*shape: int) -> tuple[Array, gguf.GGMLQuantizationType]:
        # Weights as small as trained ones, since their size decides what may be rounded to f16.
        rows = ggml_bytes(kind, 8, shape[-1], largest=0.25)
        return np.resize(rows, (*shape[:-1], rows.shape[1])), gguf.GGMLQuantizationType[kind]

    random, features = np.random.default_rng(0), heads * head_width
    gains = ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
    stack, suffix = ((experts,), "_exps") if experts else ((), "")
    tensors = {
        **{name: random.uniform(1, 1.25, _WIDTH).astype(np.float32) for name in gains},
        "token_embd": matrix(_VOCABULARY, _WIDTH),
        "blk.0.attn_q": matrix(features, _WIDTH),
        "blk.0.attn_k": matrix(features // 4, _WIDTH),
        "blk.0.attn_v": matrix(features // 4, _WIDTH),
        "blk.0.attn_output": matrix(_WIDTH, features),
        f"blk.0.ffn_gate{suffix}": matrix(*stack, inner, _WIDTH),
        f"blk.0.ffn_up{suffix}": matrix(*stack, inner, _WIDTH),
        f"blk.0.ffn_down{suffix}": matrix(*stack, _WIDTH, inner),
    }
    settings = {
        "block_count": 1,
        "context_length": 4096,
        "embedding_length": _WIDTH,
        "feed_forward_length": inner,
        "attention.head_count": heads,
        "attention.head_count_kv": heads // 4,
        "attention.key_length": head_width,
        "attention.value_length": head_width,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 5e5,
        "rope.dimension_count": head_width,
    }
    if experts:
        tensors["blk.0.ffn_gate_inp"] = random.standard_normal((experts, _WIDTH), np.float32)
        settings |= {"expert_count": experts, "expert_used_count": _CHOSEN_EXPERTS}
    write_gguf(
        path,
        "llama",
        {f"llama.{key}": value for key, value in settings.items()},
        {f"{name}.weight": tensor for name, tensor in tensors.items()},
    )


def mobilenet(path: Path) -> None:
    """MobileNetV2 in int8, for an image of 224×224."""
    graph = _QuantizedGraph(3, 224)
    x, channels = graph.convolution(graph.input, 3, 32, 3, stride=2), 32
    for expansion, outputs, blocks, stride in _STAGES:
        for block in range(blocks):
            y = graph.bottleneck(x, channels, expansion, outputs, 1 if block else stride)
            x, channels = graph.rounded(graph.node("Add", x, y)) if block else y, outputs
    pooled = graph.rounded(graph.node("GlobalAveragePool", graph.convolution(x, channels, 1280, 1)))
    graph.save(graph.convolution(pooled, 1280, 1000, 1, clips=False), path)


def mobilenet_block(path: Path) -> None:
    """Its third block, whose 3×3 depthwise has 144 channels of 56×56."""
    graph = _QuantizedGraph(24, 56)
    graph.save(graph.bottleneck(graph.input, 24, 6, 24, 1), path)


class _QuantizedGraph:
    """ONNX in QDQ form, with a scale for each output channel."""

    def __init__(self, channels: int, side: int) -> None:
        self._shape, self._random = (1, channels, side, side), np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.input = self.rounded("image")

    def node(self, op: str, *operands: str | Array, **attributes: object) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        self._nodes.append(helper.make_node(op, names, [name := f"{op}_{len(self._nodes)}"], **attributes))
        return name

    def rounded(self, x: str, *, clips: bool = False) -> str:
        """A quantizer leaves a ReLU6 to the range of the codes."""
        scale = np.array(self._random.uniform(0.02, 6 / 255), np.float32)
        zero = np.array(-128 if clips else self._random.integers(1, 10), np.int8)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, scale, zero), scale, zero)

    def convolution(
        self,
        x: str,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        groups: int = 1,
        clips: bool = True,
    ) -> str:
        codes = self._random.integers(-127, 128, (outputs, inputs // groups, size, size), np.int8)
        scales = self._random.uniform(1e-4, 1e-3, outputs).astype(np.float32)
        weights = self.node("DequantizeLinear", codes, scales, axis=0)
        bias = self._random.standard_normal(outputs, np.float32)
        sums = self.node("Conv", x, weights, bias, group=groups, pads=[size // 2] * 4, strides=[stride] * 2)
        return self.rounded(sums, clips=clips)

    def bottleneck(self, x: str, inputs: int, expansion: int, outputs: int, stride: int) -> str:
        wide = inputs * expansion
        x = self.convolution(x, inputs, wide, 1) if expansion > 1 else x
        x = self.convolution(x, wide, wide, 3, stride=stride, groups=wide)
        return self.convolution(x, wide, outputs, 1, clips=False)

    def save(self, result: str, path: Path) -> None:
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, self._shape)
        output = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [None] * 4)
        graph = helper.make_graph(self._nodes, path.stem, [image], [output], self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        onnx.save(onnx.shape_inference.infer_shapes(model), path)

    def _constant(self, array: Array) -> str:
        self._constants.append(numpy_helper.from_array(array, name := f"constant_{len(self._constants)}"))
        return name
