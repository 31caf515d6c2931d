"""torchao's quantizers, in the settings that give their least error for a size."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import torch
from torch import nn
from torchao import quantization as ao
from torchao.quantization import pt2e
from torchao.quantization.qat import IntxFakeQuantizeConfig, IntxFakeQuantizer

from benchmarks.problem import Array
from benchmarks.quantizers.results import Attempt
from benchmarks.quantizers.subjects import Subject, one_by_one, tensors
from zoo import quantizers as zoo

_PRODUCTS = (nn.Linear, nn.Conv1d, nn.Conv2d)
_OBSERVERS = {"min-max": pt2e.MinMaxObserver, "histogram": pt2e.HistogramObserver}

# What a layer, given with its name, does to its input.
_Rounding = Callable[[str, nn.Module, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class _Weights:
    """With f16 scales. HQQ is symmetric, and the other algorithm has zero points."""

    bits: int
    group: int | None = None
    hqq: bool = False
    # A layer with fewer weights gets int8.
    least: int = 0

    def __str__(self) -> str:
        text = ("HQQ, " if self.hqq else "") + (f"groups of {self.group}" if self.group else "per channel")
        return f"{text}, int8 below {self.least:,} weights" if self.least else text

    def round(self, weight: torch.Tensor) -> int:
        """In place. Returns the bytes of its packed codes, scales and zero points."""
        matrix = weight.view(len(weight), -1)
        if matrix.numel() < self.least or (self.group and matrix.shape[1] % self.group):
            return _Weights(8).round(weight)
        config = ao.IntxWeightOnlyConfig(
            getattr(torch, f"int{self.bits}"),
            ao.PerGroup(self.group) if self.group else ao.PerAxis(0),
            ao.MappingType.SYMMETRIC if self.hqq else ao.MappingType.ASYMMETRIC,
            scale_dtype=torch.float16,
            intx_choose_qparams_algorithm="hqq_scale_only" if self.hqq else "affine",
        )
        # As a linear's, so that torchao takes every convolution too.
        linear = nn.Linear(1, 1, bias=False)
        linear.weight = nn.Parameter(matrix, requires_grad=False)
        ao.quantize_(linear, config)
        matrix.copy_(linear.weight.dequantize())
        bits_per_group = 16 + (0 if self.hqq else self.bits)
        return (matrix.numel() * self.bits + linear.weight.scale.numel() * bits_per_group) // 8


_WEIGHTS = (
    *(_Weights(8), _Weights(8, 128), _Weights(8, 32)),
    *(_Weights(4, 128), _Weights(4, 32), _Weights(4, 16), _Weights(4, 32, hqq=True)),
    _Weights(4, 32, least=2**18),
)


def attempts(subject: Subject) -> Iterator[Attempt]:
    rounded, scales = lru_cache(1)(partial(_rounded, subject)), cache(partial(_calibrate, subject))

    def measure(weights: _Weights, rounding: _Rounding | None) -> tuple[int, Array]:
        size, network = rounded(weights)
        return size, subject.outputs_of(_with_inputs(network, rounding) if rounding else network)

    def static(method: str, name: str, _: nn.Module, x: torch.Tensor) -> torch.Tensor:
        return _fake_quantize(x, *scales()[method, name])

    for weights in _WEIGHTS:
        bits = weights.bits
        yield Attempt(f"int{bits}", str(weights), partial(measure, weights, None))
        yield Attempt(f"w{bits}a8-dynamic", str(weights), partial(measure, weights, _dynamic))
        for method in _OBSERVERS:
            settings = f"{weights}, layers' inputs, {method}"
            yield Attempt(f"w{bits}a8-static", settings, partial(measure, weights, partial(static, method)))
    yield Attempt("w8a8-static", "PT2E, X86InductorQuantizer", partial(_measure_pt2e, subject))


@torch.no_grad()
def pt2e_networks(subject: Subject) -> list[nn.Module]:
    """In static w8a8, with signed and with unsigned activations."""
    return [quantize(subject.network(), *_calibration(subject)) for quantize in (zoo.pt2e, zoo.pt2e_x86)]


def _calibration(subject: Subject) -> Iterator[tuple[torch.Tensor, ...]]:
    return map(tensors, one_by_one(subject.calibration))


@torch.no_grad()
def _measure_pt2e(subject: Subject) -> tuple[int, Array]:
    """The quantizer leaves embeddings alone, so they are rounded first."""
    network = subject.network()
    saved = _round_layers(network, _Weights(8), (nn.Embedding,))
    converted = zoo.pt2e_x86(network, *_calibration(subject))
    names = {node.target for node in converted.graph.find_nodes(op="get_attr") if node.users}
    size = sum(tensor.nbytes for name, tensor in converted.state_dict().items() if name in names)
    return size - saved, subject.outputs_of(converted)


def _round_layers(network: nn.Module, weights: _Weights, kinds: tuple[type[nn.Module], ...]) -> int:
    """Returns the bytes that it saves."""
    layers = [layer for layer in network.modules() if isinstance(layer, kinds)]
    return sum(layer.weight.nbytes - weights.round(layer.weight) for layer in layers)


def _rounded(subject: Subject, weights: _Weights) -> tuple[int, nn.Module]:
    network = subject.network()
    return subject.float_bytes - _round_layers(network, weights, (*_PRODUCTS, nn.Embedding)), network


def _with_inputs(network: nn.Module, rounding: _Rounding) -> nn.Module:
    # The copy shares the weights.
    network = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})
    for name, layer in network.named_modules():
        if isinstance(layer, _PRODUCTS):
            layer.register_forward_pre_hook(lambda layer, inputs, name=name: rounding(name, layer, *inputs))
    return network


def _fake_quantize(x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor) -> torch.Tensor:
    return torch.fake_quantize_per_tensor_affine(x, float(scale), int(zero_point), 0, 255)


def _dynamic(_: str, layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Per token, as in `Int8DynamicActivationIntxWeightConfig`, or for a convolution per tensor."""
    if isinstance(layer, nn.Linear):
        return IntxFakeQuantizer(IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False))(x)
    (observer := pt2e.MinMaxObserver(dtype=torch.uint8))(x)
    return _fake_quantize(x, *observer.calculate_qparams())


@torch.no_grad()
def _calibrate(subject: Subject) -> dict[tuple[str, str], tuple[torch.Tensor, torch.Tensor]]:
    """The scale and zero point that each of PT2E's observers gives each layer's input in the float model."""
    observers: dict[tuple[str, str], nn.Module] = {}

    def observe(name: str, _: nn.Module, x: torch.Tensor) -> torch.Tensor:
        for method, observer in _OBSERVERS.items():
            observers.setdefault((method, name), observer(dtype=torch.uint8))(x)
        return x

    network = _with_inputs(subject.network(), observe)
    for sample in _calibration(subject):
        network(*sample)
    return {key: observer.calculate_qparams() for key, observer in observers.items()}
