"""The ordinary ways to quantize a PyTorch model."""

import torch
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

SCHEMES = {
    "w8": ao.Int8WeightOnlyConfig,
    "w8_affine": lambda: ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0)),
    "w4": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "8da4w": lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
    "8da8w": ao.Int8DynamicActivationInt8WeightConfig,
}


def torchao(model, scheme):
    """Quantizes the linears in place."""
    ao.quantize_(model, SCHEMES[scheme]())
    return model


def pt2e(model, *samples):
    """Static int8 activations, calibrated on `samples`, and int8 weights per channel."""
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    return _calibrate(model, samples, xnnpack.XNNPACKQuantizer().set_global(config))


def pt2e_x86(model, *samples):
    """The same, with unsigned activations."""
    config = x86.get_default_x86_inductor_quantization_config()
    return _calibrate(model, samples, x86.X86InductorQuantizer().set_global(config))


class _LinearsOnly(xnnpack.XNNPACKQuantizer):
    STATIC_OPS = DYNAMIC_OPS = ("linear",)

    def transform_for_annotation(self, model):
        # The default transform makes every scalar a float tensor, a transformer's indices included.
        return model


def pt2e_dynamic_linears(model, inputs):
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    return _calibrate(model, [inputs], _LinearsOnly().set_global(config))


def _calibrate(model, samples, quantizer):
    observed = prepare_pt2e(torch.export.export(model, samples[0]).module(), quantizer)
    for inputs in samples:
        observed(*inputs)
    converted = convert_pt2e(observed)
    assert any("dequantize" in str(node.target) for node in converted.graph.nodes)
    return converted
