"""Programs on which a lowering is easily wrong: unsigned bytes, NaN, dimensions from the back, rare ops."""

import copy
import math

import pytest
import torch
import torch.ao.quantization as qat
from torch.nn import functional

import pipeline
from frontends.harness import Function, assert_close, check_on_device, floats, imported, integers
from pipeline._frontends.pytorch import refusals
from torch_sweep.cases import RIGHT, Case
from torch_sweep.judge import judge

BYTES = torch.tensor([128, 0, 255, 127, 200, 3], dtype=torch.uint8)
IMAGE = integers(256, 1, 2, 6, 8).to(torch.uint8)
SPECIAL = torch.tensor([1.0, math.inf, math.nan, -2, math.inf, 7])
PLACES = integers(5, 1, 2, 3)
SIGNED = torch.tensor([[-128, 127, -7], [100, -3, 5]], dtype=torch.int8)


def rotate(x, angles):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


def fake_quantized_linear(x, weight, scales, zeros):
    weight = torch.fake_quantize_per_channel_affine(weight, scales, zeros, 0, -127, 127)
    x = torch.fake_quantize_per_tensor_affine(x, scales[:1], zeros[:1], -128, 127)
    return functional.linear(torch.fake_quantize_per_tensor_affine(x, 0.04, 5, -128, 127), weight)


CORNERS = {
    "bytes with numbers": (lambda x: (x * (1 / 255), (x - 127.5) / 127.5, x * 3, x.abs(), x > 200), BYTES),
    "bytes in order": (lambda x: (x.sort(), x.topk(2)), BYTES),
    "bytes pooled": (lambda x: functional.max_pool2d(x, 2), IMAGE),
    "bytes with floats": (
        lambda x, y: (torch.cat([x, y]), torch.where(y > 0, x, y), x.maximum(y), x > y),
        BYTES,
        floats(6),
    ),
    "bytes with booleans": (
        lambda x, m: (x * m, torch.cat([m, x]), torch.where(m, m, x)),
        BYTES,
        floats(6) > 0,
    ),
    "bytes resized": (lambda x: functional.interpolate(x, (9, 5), mode="bilinear"), IMAGE),
    "booleans in order": (lambda x: x.sort(stable=True), BYTES[:4] > 100),
    "a product of int8": (lambda x: x @ x.T, SIGNED),
    "scatter from the back": (lambda at: torch.zeros(5, 2, 3).scatter(-3, at, 1.0), PLACES),
    "scatters along the last": (
        lambda x, at: (x.scatter(-1, at[:, :, :1] % 3, x), x.scatter_reduce(-2, at % 2, x, "amax")),
        floats(1, 2, 3),
        PLACES,
    ),
    "a mean of negative integers": (
        lambda x, at: x.scatter_reduce(1, at, x - 2, "mean"),
        SIGNED.int(),
        torch.tensor([[0, 0, 2], [1, 1, 1]]),
    ),
    "NaN through bounds": (
        lambda x: (x.clamp(0, 2), functional.relu6(x), functional.hardsigmoid(x)),
        SPECIAL,
    ),
    "NaN compared": (lambda x: (x.argmax(), x.max(0), x.isclose(x.flip(0)), x.sort(stable=True)), SPECIAL),
    "a floored quotient": (lambda x, y: (x // 0.1, x // y), torch.tensor([1.0, -1]), torch.tensor(0.1)),
    "a literal": (lambda x: x + torch.tensor([1, 200], dtype=torch.uint8), BYTES[:2]),
    "spaced integers": (lambda x: x + torch.linspace(4.3, -3, 50, dtype=torch.int32), BYTES[:1]),
    "the variance of one": (lambda x: x.var(), floats(1)),
    "the reciprocal of zero": (lambda x: 1 / x, torch.tensor([0.0, -0.0, 2])),
    "integers with numbers": (
        lambda x: (x**2, x.fmod(3), x.float().fmod(2.5), x.clamp(min=0.5)),
        SIGNED.long(),
    ),
    "a number read from a tensor": (lambda x, n: x * (n.item() + 1), floats(3), torch.tensor([2])),
    "adaptive max pooling": (lambda x: functional.adaptive_max_pool2d(x, 3, True), floats(1, 4, 10, 8)),
    "antialiasing": (
        lambda x: functional.interpolate(x, (5, 6), mode="bilinear", antialias=True),
        floats(1, 3, 13, 16),
    ),
    "complex rotation": (rotate, floats(1, 2, 5, 8), floats(5, 4)),
    "median": (lambda x: x.median(1), floats(3, 4)),
    "reflected sampling": (
        lambda x, grid: functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
        floats(1, 2, 5, 6),
        floats(1, 4, 4, 2) * 2,
    ),
    "spectrogram": (
        lambda x, window: torch.stft(x, 32, 8, window=window, return_complex=True).abs() ** 2,
        floats(1, 128),
        torch.hann_window(32),
    ),
}


@pytest.mark.models
def test_corners_match_pytorch(driver):
    """They are one program, since each export takes a while."""
    cases = [Case(name, function, inputs) for name, (function, *inputs) in CORNERS.items()]
    judge(cases, ["reference", None])
    assert {case.name: case.detail for case in cases if case.outcome != RIGHT} == {}


def test_fake_quantization_in_a_saved_program(tmp_path):
    """A loaded program is traced more strictly: no op may run to find its own shape."""
    model = Function(fake_quantized_linear, floats(4, 16), floats(4).abs() / 50, torch.arange(4).int())
    x, path = floats(3, 16), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(model, (x,)), path)
    assert_close(pipeline.load(path, "reference")(x), model(x))


@pytest.mark.filterwarnings("ignore")
def test_observers_must_be_frozen(driver):
    model = torch.nn.Sequential(qat.QuantStub(), torch.nn.Conv2d(3, 2, 3), torch.nn.ReLU())
    model.qconfig = qat.get_default_qat_qconfig("x86")
    model, x = qat.prepare_qat(model), floats(1, 3, 6, 6)
    model(x)
    with pytest.raises(pipeline.CompileError, match="disable_observer"):
        imported(copy.deepcopy(model.eval()), x)
    check_on_device(model.apply(qat.disable_observer), x, driver=driver)


def test_a_type_that_the_table_lacks_is_refused(monkeypatch):
    pairs = refusals.checked_pairs() - {("flip", "uint8")}
    monkeypatch.setattr(refusals, "checked_pairs", lambda: pairs)
    with pytest.raises(pipeline.CompileError, match=r"aten\.flip is not supported for uint8"):
        imported(Function(lambda x: x.flip(0)), BYTES)


class Difference(torch.nn.Module):
    def forward(self, a, b):
        return a - b, len(a), 0.5


def test_inputs_have_the_order_of_forward_and_numbers_are_returned():
    a, b = floats(3), floats(3, seed=1)
    model = pipeline.load(pipeline.lower(Difference(), "imported", {"b": b, "a": a}), "reference")
    assert [result.tolist() for result in model(a, b)] == [(a - b).tolist(), 3, 0.5]


def test_an_output_that_cannot_be_returned_is_refused():
    with pytest.raises(pipeline.CompileError, match="output 1 of the model is None"):
        imported(Function(lambda x: (x + 1, None)), floats(3))


def test_a_returned_cache_is_refused_with_what_to_do():
    from transformers import DynamicCache

    cache = DynamicCache()
    with pytest.raises(pipeline.ModelError, match=r"DynamicCache.*use_cache = False"):
        imported(Function(lambda x: {"logits": x, "past_key_values": cache}), floats(3))
