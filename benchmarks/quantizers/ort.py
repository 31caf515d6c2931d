"""ONNX Runtime's quantizers, in the settings that give their least error for a size."""

import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantType
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.quantization.onnx_model import ONNXModel

from benchmarks.problem import Array
from benchmarks.quantizers.results import Attempt
from benchmarks.quantizers.subjects import Samples, Subject, one_by_one

# Bits, algorithm and block size. Each has zero points.
_BLOCKED = (
    *((8, "RTN", 128), (8, "RTN", 32)),
    *((4, "RTN", 32), (4, "HQQ", 64), (4, "k-quant", 64)),
)
_CALIBRATIONS = {"min-max": CalibrationMethod.MinMax, "percentile 99.999": CalibrationMethod.Percentile}
_PRODUCTS = ["Conv", "Gemm", "MatMul"]
# MatMulNBits' level at which it rounds each block of its input to int8.
_INT8_ACCURACY = 4


def attempts(subject: Subject) -> Iterator[Attempt]:
    def attempt(
        scheme: str, settings: str, build: Callable[..., onnx.ModelProto], *arguments: Any
    ) -> Attempt:
        return Attempt(scheme, settings, lambda: _measure(subject, build(*arguments)))

    with tempfile.TemporaryDirectory() as folder:
        model = _FloatModel(subject, Path(folder))
        blocked = lru_cache(1)(model.blocked)
        # It has no way to round a convolution's weights alone.
        for bits, algorithm, block in _BLOCKED if subject.is_transformer else ():
            settings = f"MatMulNBits, {algorithm}, blocks of {block}"
            weights_only = partial(blocked, bits, algorithm, block)
            yield attempt(f"int{bits}", settings, weights_only)
            # HQQ's zero points are floats, with which the kernel stays in floats.
            if algorithm != "HQQ":
                yield attempt(f"w{bits}a8-dynamic", settings, _with_int8_inputs, weights_only)
        yield attempt("w8a8-dynamic", "quantize_dynamic, per channel", model.dynamic)
        yield attempt("w8a8-static", "quantize_static's defaults", model.static, "min-max")
        for method in _CALIBRATIONS:
            yield attempt(
                "w8a8-static", f"every op, {method}", partial(model.static, per_channel=True), method
            )
            yield attempt("w8a8-static", f"layers' inputs, {method}", model.layers, method, 8)
        yield attempt("w4a8-static", "layers' inputs, min-max", model.layers, "min-max", 4)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Samples) -> None:
        self._samples = one_by_one(samples)

    def get_next(self) -> Samples | None:
        return next(self._samples, None)


class _FloatModel:
    def __init__(self, subject: Subject, folder: Path) -> None:
        self._subject, self._folder = subject, folder

    @cached_property
    def _path(self) -> Path:
        subject, path = self._subject, self._folder / "float.onnx"
        program = torch.onnx.export(
            subject.network(),
            subject.example,
            input_names=list(subject.test),
            opset_version=21,
            verbose=False,
        )
        model = ONNXModel(program.model_proto)
        model.replace_gemm_with_matmul()
        # That transposes the weights, but not their declared shapes.
        model.graph().ClearField("value_info")
        model.clean_initializers()
        onnx.save(model.model, path)
        return path

    def _through_files(
        self, quantize: Callable[..., None], source: Any, *arguments: Any, **options: Any
    ) -> Any:
        quantize(source, target := self._folder / "quantized.onnx", *arguments, **options)
        return onnx.load(target)

    def _with_embeddings(self, model: onnx.ModelProto, bits: int, block: int) -> onnx.ModelProto:
        """Only 4-bit tables can have blocks."""
        if bits == 4:
            return _in_blocks(model, block_size=block, op_types_to_quantize=("Gather",))
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        return self._through_files(quantization.quantize_dynamic, model, ["Gather"], extra_options=options)

    def blocked(self, bits: int, algorithm: str, block: int) -> onnx.ModelProto:
        config = {
            "RTN": None,
            "HQQ": nbits.HQQWeightOnlyQuantConfig(block, bits),
            "k-quant": nbits.KQuantWeightOnlyQuantConfig(),
        }[algorithm]
        model = self._with_embeddings(onnx.load(self._path), bits, block)
        return _in_blocks(model, bits=bits, block_size=block, algo_config=config)

    def dynamic(self) -> onnx.ModelProto:
        return self._through_files(quantization.quantize_dynamic, self._path, per_channel=True)

    def static(self, method: str, **options: Any) -> onnx.ModelProto:
        return self._through_files(
            quantization.quantize_static,
            self._path,
            _Reader(self._subject.calibration),
            calibrate_method=_CALIBRATIONS[method],
            calibration_cache_path=self._folder / f"{method}.json",
            **options,
        )

    def layers(self, method: str, bits: int) -> onnx.ModelProto:
        """Only the weights and inputs of layers. Their results stay in floats, and so does attention."""
        graph = onnx.load(self._path).graph
        weights = {tensor.name for tensor in graph.initializer}
        layers = [node for node in graph.node if node.op_type in _PRODUCTS and node.input[1] in weights]
        options: dict[str, Any] = {"OpTypesToExcludeOutputQuantization": _PRODUCTS}
        # Only a matrix can have blocks.
        if bits == 4 and self._subject.is_transformer:
            layers = [node for node in layers if node.op_type == "MatMul"]
            along_inputs = {node.input[1]: [{"axis": 0, "symmetric": False}] for node in layers}
            options |= {"BlockSize": 32, "TensorQuantOverrides": along_inputs}
        model = self.static(
            method,
            extra_options=options,
            per_channel=True,
            weight_type=QuantType.QInt8 if bits == 8 else QuantType.QInt4,
            nodes_to_quantize=[node.name for node in layers],
        )
        return self._with_embeddings(model, bits, 32)


def _in_blocks(model: onnx.ModelProto, **options: Any) -> onnx.ModelProto:
    quantizer = nbits.MatMulNBitsQuantizer(model, **options)
    quantizer.process()
    return quantizer.model.model


def _with_int8_inputs(weights_only: Callable[[], onnx.ModelProto]) -> onnx.ModelProto:
    model = onnx.ModelProto.FromString(weights_only().SerializeToString())
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            node.attribute.append(onnx.helper.make_attribute("accuracy_level", _INT8_ACCURACY))
    return model


def _measure(subject: Subject, model: onnx.ModelProto) -> tuple[int, Array]:
    options = onnxruntime.SessionOptions()
    # Its rewrites would round the inputs of a weights-only product, and saturate on processors without VNNI.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    used = {name for node in model.graph.node for name in node.input}
    size = sum(tensor.ByteSize() for tensor in model.graph.initializer if tensor.name in used)
    return size, subject.outputs(lambda sample: session.run(None, sample)[0])
