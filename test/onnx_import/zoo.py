"""Quantized ONNX models for tests and benchmarks, each with inputs and ONNX Runtime's own answer.

To write them to a folder: `PYTHONPATH=test python -m onnx_import.zoo FOLDER [NAME ...]`.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import zoo
from onnx_import.graphs import run_onnx_runtime
from zoo import DYNAMIC_INT8, FLOAT_ACTIVATIONS, STATIC_INT8, text

QDQ, OPERATORS = quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator


def export(network, tensors):
    """A float PyTorch network as an ONNX model and its inputs by name."""
    feeds = {f"arg{index}": tensor.numpy() for index, tensor in enumerate(tensors)}
    program = torch.onnx.export(network, tensors, input_names=list(feeds), opset_version=21, verbose=False)
    return program.model_proto, feeds


@cache
def exported(name):
    return export(*zoo.float_network(name))


def published_minilm():
    """As Transformers.js has it: opset 11, dynamic dimensions, and already quantized."""
    from huggingface_hub import hf_hub_download

    ids = text.token_ids(text.MINILM, 32).numpy()
    feeds = {
        "input_ids": ids,
        "attention_mask": (np.arange(32) < 28)[None].astype(np.int64),
        "token_type_ids": ids * 0,
    }
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")), feeds


class _OneBatch(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._batches = iter([feeds])

    def get_next(self):
        return next(self._batches, None)


def _through_files(quantizer, model, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        quantizer(source, target, *arguments, **options)
        return onnx.load(target)


def _copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def static(model, feeds, form=QDQ, **options):
    return _through_files(
        quantization.quantize_static, model, _OneBatch(feeds), form, per_channel=True, **options
    )


def operator_form(model, feeds):
    """With seven-bit weights: without VNNI, ONNX Runtime saturates a pair of full-range products."""
    return static(model, feeds, OPERATORS, activation_type=quantization.QuantType.QUInt8, reduce_range=True)


def dynamic(model, _, **options):
    model = _copy(model)
    # The quantizer transposes a Gemm's weights, but not their declared shape.
    model.graph.ClearField("value_info")
    return _through_files(quantization.quantize_dynamic, model, **options)


def four_bits(model, _, form=OPERATORS, **options):
    quantizer = MatMulNBitsQuantizer(
        _copy(model), quant_format=form, **{"block_size": 32, "is_symmetric": True} | options
    )
    quantizer.process()
    return quantizer.model.model


@dataclass(frozen=True)
class Recipe:
    network: Callable
    quantize: Callable
    bound: float
    # Has trained weights from the Hugging Face hub.
    pretrained: bool = False


_unet, _tiny = partial(exported, "unet_int8"), partial(exported, "tiny_w8")
_resnet18, _minilm = partial(exported, "resnet18_int8"), partial(exported, "minilm_w8")

MODELS = {
    "unet_onnx_qdq": Recipe(_unet, static, STATIC_INT8),
    "unet_onnx_operators": Recipe(_unet, operator_form, STATIC_INT8),
    "tiny_onnx_dynamic": Recipe(_tiny, dynamic, DYNAMIC_INT8),
    "tiny_onnx_nbits": Recipe(_tiny, four_bits, FLOAT_ACTIVATIONS),
    "tiny_onnx_w4_qdq": Recipe(_tiny, partial(four_bits, form=QDQ), FLOAT_ACTIVATIONS),
    "resnet18_onnx_qdq": Recipe(_resnet18, static, STATIC_INT8, pretrained=True),
    "resnet18_onnx_operators": Recipe(_resnet18, operator_form, STATIC_INT8, pretrained=True),
    "minilm_onnx_nbits": Recipe(_minilm, four_bits, FLOAT_ACTIVATIONS, pretrained=True),
    "xenova_quantized": Recipe(published_minilm, lambda model, _: model, DYNAMIC_INT8, pretrained=True),
}


@dataclass(frozen=True)
class Sample:
    name: str
    model: onnx.ModelProto
    feeds: dict
    bound: float

    @property
    def inputs(self):
        return list(self.feeds.values())

    @property
    def shapes(self):
        return [{name: array.shape for name, array in self.feeds.items()}]

    @cached_property
    def expected(self):
        return run_onnx_runtime(self.model, self.feeds)[0]

    def save(self, folder):
        """Writes NAME.onnx, which it returns, NAME.inputs.npz and NAME.expected.npz."""
        path = Path(folder) / f"{self.name}.onnx"
        onnx.save(self.model, path)
        np.savez(path.with_suffix(".inputs.npz"), *self.inputs)
        np.savez(path.with_suffix(".expected.npz"), self.expected)
        return path


@cache
def build(name):
    recipe = MODELS[name]
    model, feeds = recipe.network()
    return Sample(name, recipe.quantize(model, feeds), feeds, recipe.bound)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or MODELS:
        print(build(name).save(options.folder))
