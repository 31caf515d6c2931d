"""The torch ops that are lowered here, and the names that their schemas give to their leading operands."""

from types import MappingProxyType

_UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf erfc exp exp2 expm1 floor isinf
    isnan log log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign signbit sin sinh sqrt
    tan tanh trunc square isfinite"""
_WITH_EITHER = """bitwise_and bitwise_or bitwise_xor copysign div eq fmod ge gt le lt mul ne remainder __and__
    __or__ __xor__ __lshift__ __rshift__"""
# Whatever else they are given follows from the type of their result.
_RESHAPES = """alias alias_copy clone contiguous detach detach_ detach_copy lift_fresh_copy"""
_CONVERSIONS = "_to_copy to.device to.dtype to.dtype_layout to.other type_as"
_LIKE = "empty_like ones_like zeros_like zero"
_OF_ALL = "all any max mean min prod sum"
_FAKE = "fake_quantize_per_{0}_affine fake_quantize_per_{0}_affine_cachemask"
_POOLS = "max_pool{0}d max_pool{0}d_with_indices"

_OPS_BY_OPERANDS = {
    "self": f"{_UNARY} {_RESHAPES} {_CONVERSIONS} {_LIKE} {_OF_ALL} argwhere mT nonzero squeeze t view.dtype",
    "self other": " ".join(f"{name}.Tensor {name}.Scalar" for name in _WITH_EITHER.split())
    + """ atan2 expand_as reshape_as view_as floor_divide floor_divide.Scalar fmax fmin hypot
    logaddexp logical_and logical_or logical_xor maximum minimum remainder.Scalar_Tensor
    bitwise_and.Scalar_Tensor bitwise_or.Scalar_Tensor bitwise_xor.Scalar_Tensor
    bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor
    bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor""",
    "self other alpha": "add.Scalar add.Tensor rsub.Scalar rsub.Tensor sub.Scalar sub.Tensor",
    "self other rounding_mode": "div.Scalar_mode div.Tensor_mode",
    "self exponent": "pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor",
    "input p train": "dropout",
    "self other rtol atol equal_nan": "isclose",
    "self end weight": "lerp.Scalar lerp.Tensor",
    "self scale zero_point quant_min quant_max": _FAKE.format("tensor"),
    "self scale zero_point axis quant_min quant_max": _FAKE.format("channel"),
    "self num_classes": "one_hot",
    "self weight": "prelu",
    "self threshold value": "threshold",
    "self approximate": "gelu",
    "self min max": "clamp clamp.Tensor",
    "self min": "clamp_min clamp_min.Tensor",
    "self max": "clamp_max clamp_max.Tensor",
    "self min_val max_val": "hardtanh",
    "condition self other": "where.Scalar where.ScalarOther where.ScalarSelf where.self",
    "self mask value": "masked_fill.Scalar masked_fill.Tensor",
    # Making and moving.
    "size": "empty.memory_format empty_strided ones zeros",
    "size fill_value": "full",
    "self size fill_value": "new_full",
    "self fill_value": "full_like",
    "self value": "fill.Scalar fill.Tensor",
    "s": "scalar_tensor",
    "end": "arange",
    "start end": "arange.start",
    "start end step": "arange.start_step",
    "self size": "_unsafe_view broadcast_to expand new_empty new_ones new_zeros view view_copy",
    "self shape": "reshape",
    "self start_dim end_dim": "flatten.using_ints",
    "self dim sizes": "unflatten.int",
    "self dims": "flip permute",
    "self dim0 dim1": "transpose.int",
    "self repeats": "repeat",
    "self offset dim1 dim2": "diagonal",
    "self dimension size step": "unfold",
    "self pad value": "constant_pad_nd",
    "self src": "copy",
    "tensors dim": "cat",
    "self dim start end step": "slice.Tensor slice_copy.Tensor",
    "self src dim start end step": "slice_scatter",
    "self src dim index": "select_scatter",
    "self split_sizes dim": "split_with_sizes split_with_sizes_copy",
    # Gathers and scatters.
    "self dim index": "gather index_select select.int select_copy.int",
    "weight indices": "embedding",
    "self indices": "index.Tensor index.Tensor_hacked_twin _unsafe_index.Tensor",
    "self indices values accumulate": """index_put index_put.hacked_twin _index_put_impl
        _unsafe_index_put.hacked_twin""",
    "self dim index src": "scatter.src scatter_add",
    "self dim index value": "scatter.value",
    "self dim index src reduce": "scatter.reduce",
    "self dim index value reduce": "scatter.value_reduce",
    "self dim index src reduce include_self": "scatter_reduce.two",
    # Sizes that depend on the data.
    "self mask": "masked_select",
    "self mask source": "masked_scatter",
    "self sorted return_inverse": "_unique",
    "self sorted return_inverse return_counts": "_unique2",
    "self dim sorted return_inverse return_counts": "unique_dim",
    "self return_inverse return_counts dim": "unique_consecutive",
    "repeats output_size": "repeat_interleave.Tensor",
    "self weights minlength": "bincount",
    # Along dimensions.
    "self dim": "cummax cummin cumprod cumsum logcumsumexp squeeze.dim squeeze.dims unsqueeze",
    "self dim keepdim": """all.dim all.dims amax amin any.dim any.dims argmax argmin max.dim mean.dim min.dim
        prod.dim_int sum.dim_IntList""",
    "self dim correction keepdim": "var.correction var_mean.correction",
    "self dim descending": "sort",
    "self stable dim descending": "sort.stable",
    "self k dim largest": "topk",
    "weight indices offsets scale_grad_by_freq mode sparse per_sample_weights include_last_offset "
    "padding_idx": "_embedding_bag _embedding_bag_forward_only embedding_bag.padding_idx",
    # Products and windows.
    "input hx params has_biases num_layers dropout train bidirectional batch_first": """gru.input lstm.input
        rnn_relu.input rnn_tanh.input""",
    "input weight bias stride padding dilation groups": "conv1d.padding conv2d.padding conv3d.padding",
    "input weight bias running_mean running_var use_input_stats momentum eps": "instance_norm",
    "input grid interpolation_mode padding_mode align_corners": """grid_sampler grid_sampler_2d
        grid_sampler_3d""",
    "query key value attn_mask dropout_p is_causal scale": "scaled_dot_product_attention",
    "self mat2": "_int_mm bmm mm",
    "input weight bias stride padding dilation transposed output_padding groups": "convolution",
    "self kernel_size stride padding dilation ceil_mode": " ".join(map(_POOLS.format, (1, 2, 3))),
    "self kernel_size stride padding ceil_mode count_include_pad": "avg_pool1d",
    "self kernel_size stride padding ceil_mode count_include_pad divisor_override": "avg_pool2d avg_pool3d",
    "self output_size": """_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_avg_pool2d adaptive_avg_pool3d
        adaptive_avg_pool1d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d""",
    "self output_size align_corners scales_h scales_w": """_upsample_bicubic2d_aa _upsample_bilinear2d_aa
        upsample_bicubic2d upsample_bilinear2d""",
    "input output_size align_corners scale_factors": """_upsample_bicubic2d_aa.vec _upsample_bilinear2d_aa.vec
        upsample_bicubic2d.vec upsample_bilinear2d.vec""",
}
_CASTS = "quantized_decomposed.quantize_{0} quantized_decomposed.dequantize_{0}"
_ROWWISE = " ".join(f"quantized.embedding_bag_{width}_{{0}}" for width in ("byte", "4bit", "2bit"))
# The same for the ops outside ATen, which are named in full.
_OTHER_OPS_BY_OPERANDS = {
    "dets scores iou_threshold": "torchvision.nms",
    "a": "prim.NumToTensor.Scalar prims.convert_element_type",
    "self": "dim_order_ops._clone_dim_order dim_order_ops._to_dim_order_copy",
    "input scale zero_point quant_min quant_max": " ".join(
        _CASTS.format(f"per_tensor{overload}") for overload in ("", ".tensor", ".tensor2")
    ),
    "input scales zero_points quant_min quant_max": "quantized_decomposed.dequantize_per_token",
    "input scales zero_points axis quant_min quant_max": _CASTS.format("per_channel"),
    "input scales zero_points quant_min quant_max dtype group_size": (
        "quantized_decomposed.dequantize_per_channel_group"
    ),
    "input block_size scale zero_point output_dtype quant_min quant_max": "torchao.quantize_affine",
    "input block_size scale zero_point input_dtype quant_min quant_max": "torchao.dequantize_affine",
    "weight": _ROWWISE.format("unpack"),
    "weight indices offsets scale_grad_by_freq mode pruned_weights per_sample_weights "
    "compressed_indices_mapping": _ROWWISE.format("rowwise_offsets"),
}

OPERAND_NAMES = MappingProxyType(
    {
        namespace + op: tuple(names.split())
        for namespace, table in (("aten.", _OPS_BY_OPERANDS), ("", _OTHER_OPS_BY_OPERANDS))
        for names, ops in table.items()
        for op in ops.split()
    }
)
