"""What ONNX Runtime's own ops may be given. onnx has no schemas for them, so nothing else checks that."""

from collections.abc import Sequence
from types import MappingProxyType

import onnx

from pipeline._frontends.onnx.node import Value
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError

_WINDOW = "auto_pad kernel_shape pads strides"
_CONV = f"{_WINDOW} dilations group"
_GEMM = "alpha transA transB"
_HEADS = "num_heads scale mask_filter_value unidirectional"
_ROUTING = (
    "k normalize_routing_weights use_sparse_mixer activation_type activation_alpha activation_beta "
    "swiglu_fusion swiglu_limit swiglu_limit_after_activation"
)

# For each op, its inputs and the attributes that its lowering knows. An input is a kind of type (float,
# integer, bool or any), then the ranks that it may have: "*" is any, "+" is any but zero, and "." is a single
# element. "..." repeats the last three inputs.
SIGNATURES = MappingProxyType(
    {
        "Attention": (
            "f3 f2 f1 i+ f5 f4 i*",
            f"{_HEADS} qkv_hidden_sizes do_rotary rotary_embedding_dim past_present_share_buffer",
        ),
        "BiasGelu": ("f+ f1", ""),
        "CausalConvWithState": ("f+ f+ f1 f+", "activation channels_last dilation ndim state_window"),
        "DequantizeLinear": ("i* f01 i01", "axis"),
        "DynamicQuantizeLSTM": (
            "f3 i3 i3 f2 i1 f3 f3 f2 f12 i12 f12 i12",
            "activations activation_alpha activation_beta clip direction hidden_size input_forget",
        ),
        "DynamicQuantizeMatMul": ("f+ i+ f* i* f1", ""),
        "EmbedLayerNormalization": ("i2 i2 f2 f2 f2 f1 f1 i2 i2", "epsilon mask_index_type"),
        "FastGelu": ("f* f1", ""),
        "FusedConv": ("f345 f345 f1 f345", f"{_CONV} activation activation_params"),
        "FusedGemm": (
            "f2 f2 f012",
            f"{_GEMM} beta activation activation_alpha activation_beta activation_gamma",
        ),
        "FusedMatMul": ("f+ f+", f"{_GEMM} transBatchA transBatchB"),
        "GatherBlockQuantized": ("a+ i* a* a*", "bits block_size gather_axis quantize_axis"),
        "Gelu": ("f*", ""),
        "GroupQueryAttention": (
            "f3 f3 f3 a4 a4 i012 i. f2 f2 i2 f4 f1 f* f* f* f* i1",
            "num_heads kv_num_heads scale softcap causal local_window_size do_rotary rotary_interleaved "
            "smooth_softmax qk_output sliding_window_cache kv_cache_bit_width k_quant_type v_quant_type "
            "qk_norm_epsilon",
        ),
        "LinearAttention": (
            "f3 f3 f3 f45 f3 f3",
            "q_num_heads kv_num_heads update_rule scale chunk_size state_window",
        ),
        "MatMulBnb4": ("f+ i+ f+", "K N block_size quant_type transB training_mode"),
        "MatMulInteger16": ("i+ i+", ""),
        "MatMulIntegerToFloat": ("i+ i+ f* f* i. i* f1", ""),
        "MatMulNBits": ("f+ i+ f+ a+ i1 f1", "K N bits block_size accuracy_level weight_prepacked"),
        "MoE": ("f23 f2 f3 f2 f3 f2 f3 f2", _ROUTING),
        "MultiHeadAttention": ("f35 f345 f34 f1 i+ f4 f4 f4 i* i*", _HEADS),
        "NhwcMaxPool": ("a345", f"{_WINDOW} ceil_mode dilations"),
        "QAttention": ("i3 i2 f1 f. f01 i+ i. i01 f5", f"{_HEADS} do_rotary past_present_share_buffer"),
        "QEmbedLayerNormalization": ("i2 i2 i2 i2 i2 i1 i1 i2 f. f. f. f. f. i. i. i. i. i.", "epsilon"),
        "QGemm": ("i2 f. i. i2 f01 i01 i012 f. i.", _GEMM),
        "QLinearAdd": ("i* f. i. i* f. i. f. i.", ""),
        "QLinearAveragePool": ("i345 f. i. f. i.", f"{_WINDOW} ceil_mode count_include_pad channels_last"),
        "QLinearConcat": ("f. i. i+ f. i. ...", "axis"),
        "QLinearConv": ("i345 f. i. i345 f01 i01 f. i. i1", f"{_CONV} channels_last"),
        "QLinearGlobalAveragePool": ("i345 f. i. f. i.", "channels_last"),
        "QLinearLeakyRelu": ("i* f. i. f. i.", "alpha"),
        "QLinearMul": ("i* f. i. i* f. i. f. i.", ""),
        "QLinearReduceMean": ("i* f. i. f. i.", "axes keepdims"),
        "QLinearSigmoid": ("i* f. i. f. i.", ""),
        "QLinearSoftmax": ("i+ f. i. f. i.", "axis opset"),
        "QLinearWhere": ("b* i* f. i. i* f. i. f. i.", ""),
        "QMoE": (
            "f23 f2 a3 a23 f2 a3 a23 f2 a3 a23 f2 i23 i23 i23 f2",
            f"{_ROUTING} expert_weight_bits block_size quant_type weights_prepacked accuracy_level",
        ),
        "QuantizeLinear": ("f* f01 i01", "axis"),
        "QuickGelu": ("f*", "alpha"),
        "RotaryEmbedding": (
            "f34 i012 f2 f2",
            "num_heads rotary_embedding_dim interleaved is_packed_batching scale",
        ),
        "SimplifiedLayerNormalization": ("f+ f*", "axis epsilon stash_type"),
        "SkipLayerNormalization": ("f23 f23 f1 f1 f1", "epsilon"),
        "SkipSimplifiedLayerNormalization": ("f23 f23 f1 f1", "epsilon"),
        "TransposeMatMul": ("f+ f+", _GEMM),
    }
)

# All other attributes are integers.
_TYPES = {
    "FLOAT": "activation_alpha activation_beta activation_gamma alpha beta clip epsilon mask_filter_value "
    "qk_norm_epsilon scale softcap swiglu_limit",
    "FLOATS": "activation_params DynamicQuantizeLSTM.activation_alpha DynamicQuantizeLSTM.activation_beta",
    "INTS": "axes dilations kernel_shape pads qkv_hidden_sizes strides",
    "STRING": "activation activation_type auto_pad direction k_quant_type v_quant_type QMoE.quant_type "
    "update_rule",
    "STRINGS": "activations",
}
_TYPE_OF = {name: type_ for type_, names in _TYPES.items() for name in names.split()}
# ONNX Runtime reads another value of these as true in some ops, and as false in others.
_FLAGS = (
    *("causal", "ceil_mode", "channels_last", "count_include_pad", "do_rotary", "input_forget"),
    *("interleaved", "keepdims", "normalize_routing_weights", "rotary_interleaved", "unidirectional"),
)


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
    operands, attributes = (words.split() for words in SIGNATURES[proto.op_type])
    for attribute in proto.attribute:
        check_attribute(
            attribute, attribute_type(proto.op_type, attribute.name) if attribute.name in attributes else None
        )
        if attribute.name in _FLAGS and attribute.i not in (0, 1):
            raise ModelError(f"its '{attribute.name}' must be 0 or 1, not {attribute.i}")
    if operands[-1] == "...":
        operands[-1:] = operands[-4:-1] * len(inputs)
    for position, (name, value) in enumerate(zip(proto.input, inputs, strict=True)):
        if name and position >= len(operands):
            raise CompileError(f"its input {position}, '{name}', is not supported")
        if isinstance(value, Tensor) and not _fits(value, operands[position][0], operands[position][1:]):
            raise ModelError(f"its input '{name}' cannot be of type {value.dtype.name}{list(value.shape)}")


def _fits(x: Tensor, kind: str, ranks: str) -> bool:
    given = "f" if is_floating(x.dtype) else "b" if x.dtype == bool else "i"
    has_rank = {"*": True, "+": x.rank > 0, ".": x.size == 1}.get(ranks, str(x.rank) in ranks)
    return kind in ("a", given) and has_rank
