"""What ONNX Runtime's own ops may be given. onnx has no schemas for them, so nothing else checks that."""

from collections.abc import Sequence
from types import MappingProxyType

import onnx

from pipeline._frontends.emit.tensor import Tensor
from pipeline._frontends.onnx.node import Value
from pipeline_errors import CompileError, ModelError

_WINDOW = "auto_pad kernel_shape pads strides"
_CONV = f"{_WINDOW} dilations group"
_GEMM = "alpha transA transB"
_HEADS = "num_heads scale mask_filter_value unidirectional"
_ROUTING = (
    "k normalize_routing_weights use_sparse_mixer activation_type activation_alpha activation_beta "
    "swiglu_fusion swiglu_limit swiglu_limit_after_activation"
)

# For each op, the ranks that each input may have, and the attributes that its lowering knows.
# "*" is any rank, "+" is at least one, "s" is a single element, and "..." repeats the last three.
SIGNATURES = MappingProxyType(
    {
        "Attention": (
            "3 2 1 + 5 4 *",
            f"{_HEADS} qkv_hidden_sizes do_rotary rotary_embedding_dim past_present_share_buffer",
        ),
        "BiasGelu": ("+ 1", ""),
        "DequantizeLinear": ("* 01 01", "axis"),
        "DynamicQuantizeLSTM": (
            "3 3 3 2 1 3 3 2 12 12 12 12",
            "activations activation_alpha activation_beta clip direction hidden_size input_forget",
        ),
        "DynamicQuantizeMatMul": ("+ + * * 1", ""),
        "EmbedLayerNormalization": ("2 2 2 2 2 1 1 2 2", "epsilon mask_index_type"),
        "FastGelu": ("* 1", ""),
        "FusedConv": ("345 345 1 345", f"{_CONV} activation activation_params"),
        "FusedGemm": (
            "2 2 012",
            f"{_GEMM} beta activation activation_alpha activation_beta activation_gamma",
        ),
        "FusedMatMul": ("+ +", f"{_GEMM} transBatchA transBatchB"),
        "GatherBlockQuantized": ("+ * * *", "bits block_size gather_axis quantize_axis"),
        "Gelu": ("*", ""),
        "GroupQueryAttention": (
            "3 3 3 4 4 012 s 2 2 2 4 1 * * * * 1",
            "num_heads kv_num_heads scale softcap causal local_window_size do_rotary rotary_interleaved "
            "smooth_softmax qk_output sliding_window_cache kv_cache_bit_width k_quant_type v_quant_type "
            "qk_norm_epsilon",
        ),
        "MatMulBnb4": ("+ + +", "K N block_size quant_type transB training_mode"),
        "MatMulInteger16": ("+ +", ""),
        "MatMulIntegerToFloat": ("+ + * * s * 1", ""),
        "MatMulNBits": ("+ + + + 1 1", "K N bits block_size accuracy_level weight_prepacked"),
        "MoE": ("23 2 3 2 3 2 3 2", _ROUTING),
        "MultiHeadAttention": ("35 345 34 1 + 4 4 4 * *", _HEADS),
        "NhwcMaxPool": ("345", f"{_WINDOW} ceil_mode dilations"),
        "QAttention": ("3 2 1 s 01 + s 01 5", f"{_HEADS} do_rotary past_present_share_buffer"),
        "QEmbedLayerNormalization": ("2 2 2 2 2 1 1 2 s s s s s s s s s s", "epsilon"),
        "QGemm": ("2 s s 2 01 01 012 s s", _GEMM),
        "QLinearAdd": ("* s s * s s s s", ""),
        "QLinearAveragePool": ("345 s s s s", f"{_WINDOW} ceil_mode count_include_pad channels_last"),
        "QLinearConcat": ("s s + s s ...", "axis"),
        "QLinearConv": ("345 s s 345 01 01 s s 1", f"{_CONV} channels_last"),
        "QLinearGlobalAveragePool": ("345 s s s s", "channels_last"),
        "QLinearLeakyRelu": ("* s s s s", "alpha"),
        "QLinearMul": ("* s s * s s s s", ""),
        "QLinearReduceMean": ("* s s s s", "axes keepdims"),
        "QLinearSigmoid": ("* s s s s", ""),
        "QLinearSoftmax": ("+ s s s s", "axis opset"),
        "QLinearWhere": ("* * s s * s s s s", ""),
        "QMoE": (
            "23 2 3 23 2 3 23 2 3 23 2 23 23 23 2",
            f"{_ROUTING} expert_weight_bits block_size quant_type weights_prepacked accuracy_level",
        ),
        "QuantizeLinear": ("* 01 01", "axis"),
        "QuickGelu": ("*", "alpha"),
        "RotaryEmbedding": (
            "34 012 2 2",
            "num_heads rotary_embedding_dim interleaved is_packed_batching scale",
        ),
        "SimplifiedLayerNormalization": ("+ *", "axis epsilon stash_type"),
        "SkipLayerNormalization": ("23 23 1 1 1", "epsilon"),
        "SkipSimplifiedLayerNormalization": ("23 23 1 1", "epsilon"),
        "TransposeMatMul": ("+ +", _GEMM),
    }
)

# All other attributes are integers.
_TYPES = {
    "FLOAT": "activation_alpha activation_beta activation_gamma alpha beta clip epsilon mask_filter_value "
    "qk_norm_epsilon scale softcap swiglu_limit",
    "FLOATS": "activation_params DynamicQuantizeLSTM.activation_alpha DynamicQuantizeLSTM.activation_beta",
    "INTS": "axes dilations kernel_shape pads qkv_hidden_sizes strides",
    "STRING": "activation activation_type auto_pad direction k_quant_type v_quant_type QMoE.quant_type",
    "STRINGS": "activations",
}
_TYPE_OF = {name: type_ for type_, names in _TYPES.items() for name in names.split()}


def attribute_type(op_type: str, name: str) -> str:
    return _TYPE_OF.get(f"{op_type}.{name}") or _TYPE_OF.get(name, "INT")


def check_attribute(attribute: onnx.AttributeProto, expected: str | None) -> None:
    if expected is None:
        raise CompileError(f"the attribute '{attribute.name}' is not supported")
    if (given := attribute.AttributeType.Name(attribute.type)) != expected:
        raise ModelError(f"its attribute '{attribute.name}' must be of type {expected}, not {given}")


def check_signature(proto: onnx.NodeProto, inputs: Sequence[Value]) -> None:
    if proto.op_type not in SIGNATURES:
        raise ModelError("the op does not exist in the model's opset")
    operands, attributes = (each.split() for each in SIGNATURES[proto.op_type])
    for each in proto.attribute:
        check_attribute(each, attribute_type(proto.op_type, each.name) if each.name in attributes else None)
    if operands[-1] == "...":
        operands[-1:] = operands[-4:-1] * len(inputs)
    for position, (name, value) in enumerate(zip(proto.input, inputs, strict=True)):
        if name and position >= len(operands):
            raise CompileError(f"its input {position}, '{name}', is not supported")
        if isinstance(value, Tensor) and not _fits(value, operands[position]):
            raise ModelError(f"its input '{name}' cannot have the shape {value.shape}")


def _fits(x: Tensor, ranks: str) -> bool:
    return {"*": True, "+": x.rank > 0, "s": x.size == 1}.get(ranks, str(x.rank) in ranks)
