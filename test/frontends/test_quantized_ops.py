"""PT2E's and torchao's quantization schemes."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torchao import quantization as ao
from torchao.prototype.mx_formats import inference_workflow as mx

from frontends.harness import Function, check_on_device, floats, integers, op_counts

OPS = torch.ops.quantized_decomposed
INT8 = (-128, 127, torch.int8)


@pytest.mark.parametrize(
    ("scale", "zero", "limits"),
    [(0.1, -5, INT8), (0.007, 130, (0, 255, torch.uint8)), (0.3, 0, (-32767, 32767, torch.int16))],
)
def test_static_casts_are_quant_ops_and_exact_on_near_ties(scale, zero, limits, driver):
    def function(x):
        codes = OPS.quantize_per_tensor(x, scale, zero, *limits)
        return codes, OPS.dequantize_per_tensor(codes, scale, zero, *limits)

    ties = (torch.arange(-300, 300) + 0.5) * scale
    module, _ = check_on_device(
        Function(function), torch.cat([ties, ties.nextafter(ties * 2)]), driver=driver, tolerance=0
    )
    assert op_counts(module)["quant.qcast"] == op_counts(module)["quant.dcast"] == 1
    assert "pipeline.reciprocal" in str(module)


@pytest.mark.parametrize("sign", [1, -1], ids=["positive", "negative"])
@pytest.mark.parametrize("given", ["constant", "at run time"])
def test_per_channel_casts(sign, given, driver):
    def function(x, scales, zeros):
        codes = OPS.quantize_per_channel(x, scales, zeros, 1, *INT8)
        return codes, OPS.dequantize_per_channel(codes, scales, zeros, 1, *INT8)

    x, parameters = floats(3, 3, 3), (sign * torch.tensor([0.01, 0.1, 0.004]), torch.tensor([3, -100, 0]))
    model, inputs = (
        (Function(function, *parameters), [x])
        if given == "constant"
        else (Function(function), [x, *parameters])
    )
    module, _ = check_on_device(model, *inputs, driver=driver, tolerance=0)
    assert op_counts(module)["quant.qcast"] == (given == "constant" and sign > 0)


@pytest.mark.parametrize("choose", ["choose_qparams", "choose_qparams_symmetric"])
def test_dynamic_quantization_per_tensor(choose, driver):
    def function(x):
        scale, zero = getattr(OPS, choose).tensor(x, -128, 127, 1e-6, torch.int8)
        codes = OPS.quantize_per_tensor.tensor(x, scale, zero, *INT8)
        return codes, OPS.dequantize_per_tensor.tensor(codes, scale, zero, *INT8), scale, scale.float(), zero

    check_on_device(Function(function), floats(5, 9) + 1, driver=driver, tolerance=0)


def test_dynamic_tokens_and_grouped_weights(driver):
    def function(x, codes, scales, zeros):
        scale, zero = OPS.choose_qparams_per_token_asymmetric(x, torch.int8)
        x = OPS.dequantize_per_token(
            OPS.quantize_per_token(x, scale, zero, *INT8), scale, zero, *INT8, x.dtype
        )
        return x @ OPS.dequantize_per_channel_group(codes, scales, zeros, -8, 7, torch.int8, 8, x.dtype).T

    weights = ((integers(16, 6, 16) - 8).to(torch.int8), floats(6, 2).abs(), integers(3, 6, 2).float())
    check_on_device(Function(function, *weights), floats(3, 16), driver=driver)


SCHEMES = {
    "w8 in groups": lambda: ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)),
    "w4": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "w2 asymmetric": lambda: ao.IntxWeightOnlyConfig(torch.int2, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
    "8da4w": lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
    "8da8w": ao.Int8DynamicActivationInt8WeightConfig,
    "fp8 e4m3": ao.Float8WeightOnlyConfig,
    "fp8 e5m2": lambda: ao.Float8WeightOnlyConfig(torch.float8_e5m2),
    "nvfp4": mx.NVFP4WeightOnlyConfig,
}


@pytest.mark.models
@pytest.mark.parametrize(
    ("scheme", "dtype"),
    [
        *((scheme, torch.float32) for scheme in SCHEMES),
        ("w4", torch.bfloat16),
        ("w8 in groups", torch.float16),
    ],
    ids=str,
)
def test_torchao_weights_stay_packed(scheme, dtype, driver):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 128, dtype=dtype))
    ao.quantize_(model, SCHEMES[scheme]())
    tolerance = max(1e-5, torch.finfo(dtype).eps)
    _, artifact = check_on_device(model, floats(3, 256).to(dtype), driver=driver, tolerance=tolerance)
    assert sum(memoryview(data).nbytes for data in artifact.data.values()) < 256 * 128 * 1.4


def test_quantized_embedding_stays_packed(driver):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(300, 64))
    ao.quantize_(model, SCHEMES["w4"](), lambda module, _: isinstance(module, torch.nn.Embedding))
    _, artifact = check_on_device(model, integers(300, 2, 5), driver=driver, tolerance=0)
    assert sum(memoryview(data).nbytes for data in artifact.data.values()) < 300 * 64 * 1.4


def test_f64_scales_decide_near_ties_in_f64(driver):
    scales = torch.tensor([0.1, 0.3, 0.007, -1 / 3, 0.25], dtype=torch.float64)
    ties = ((torch.arange(-127, 127) + 0.5) * scales[:, None]).float()
    x = torch.cat([ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2), ties * 1e9, ties * 0], 1)
    model = Function(lambda x, *given: OPS.quantize_per_channel(x, *given, 0, *INT8), scales, torch.arange(5))
    check_on_device(model, x, driver=driver, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32])
def test_f64_scales_dequantize_in_f64(dtype, driver):
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype
    scales, codes = torch.tensor([0.1, 0.3, 0.007], dtype=torch.float64), torch.randint(*limits[:2], (3, 200))
    model = Function(
        lambda x, *given: OPS.dequantize_per_channel(x, *given, 0, *limits), scales, torch.arange(3)
    )
    check_on_device(model, codes.to(dtype), driver=driver, tolerance=0)


def test_bf16_scales_round_their_product(driver):
    def function(codes, scales):
        return OPS.dequantize_per_channel_group(codes, scales, None, -8, 7, torch.int8, 8, torch.float32)

    codes = (integers(16, 8, 32) - 8).to(torch.int8)
    check_on_device(Function(function, floats(8, 4).bfloat16()), codes, driver=driver, tolerance=0)
