"""What calibration sees inside a model, against PyTorch's hooks and numpy."""

import numpy as np
import pytest
import torch
from torch import nn

import pipeline
from dialect_passes import find_layers
from dialect_passes._quantizer.observed import input_moments, statistics_of
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline._driver.quantizing import observing, runner
from pipeline._driver.quantizing.calibration import calibrate
from pipeline._driver.quantizing.samples import read_samples
from pipeline._driver.quantizing.tallies import MomentTally, RangeTally
from pipeline_ir.verifier import verify_attributes

RANGES = [{"x": [(1, 4), (2, 16), 8]}]
slow = pytest.mark.models


class Three(nn.Module):
    """Three linears, and what `forward` does with them."""

    def __init__(self, forward, **others):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.c = (nn.Linear(8, 8) for _ in range(3))
        self.compute = forward
        for name, make in others.items():
            setattr(self, name, make())

    def forward(self, x):
        return self.compute(self, x)


def batches(*shapes):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(*shape, 8, generator=generator) for shape in shapes]


def calibrated(source, data, example, **options):
    """The layers by name, after a calibration that also wants the range of each one's input."""
    compilation = Compilation(source, Options(example_inputs=example, **options))
    module = compilation.advance("import-model")
    readers = [reader for layer in find_layers(module) for reader in layer.readers]
    inputs = [reader.op.operands[reader.activation] for reader in readers]
    samples = read_samples(data, module, compilation.options.progress)
    calibrate(module, samples, compilation.runner, [(x, x.type.rank - 1) for x in inputs])
    verify_attributes(module)
    return {layer.name: layer for layer in find_layers(module)}


def inputs_in_torch(model, data):
    seen = {}
    for name in "abc":
        getattr(model, name).register_forward_pre_hook(
            lambda _, inputs, name=name: seen.setdefault(name, []).append(inputs[0].reshape(-1, 8).clone())
        )
    for x in data:
        model(x)
    return {name: torch.cat(rows).detach().numpy() for name, rows in seen.items()}


def check(layer, rows):
    moments = input_moments(layer)
    assert moments.count == len(rows)
    np.testing.assert_allclose(moments.mean, rows.mean(0), atol=1e-5)
    np.testing.assert_allclose(moments.second[0], rows.T @ rows / len(rows), atol=1e-5)
    if len(layer.readers) == 1:
        seen = statistics_of(layer.readers[0].op.operands[layer.readers[0].activation])
        np.testing.assert_allclose([seen.least, seen.most], [rows.min(0), rows.max(0)], atol=1e-5)
        assert seen.counts.sum() == rows.size and not seen.nonfinite


def attend(m, x):
    queries = m.a(x)[:, None]
    return m.c(nn.functional.scaled_dot_product_attention(queries, m.b(x)[:, None], queries)[:, 0] + x)


def along_length(op):
    return lambda m, x: m.c(m.b(op(m, m.a(x).transpose(1, 2)).transpose(1, 2)))


def branch(m, x):
    return m.c(m.a(x) - x.mean(0)) if x.shape[0] > 1 else m.c(m.b(x))


@pytest.mark.parametrize(
    ("forward", "others"),
    [
        pytest.param(branch, {}, id="a branch on a size"),
        pytest.param(lambda m, x: m.c(m.b(m.a(x)[x[..., 0] > 0])), {}, id="a measured size", marks=slow),
        pytest.param(lambda m, x: m.c(m.b(x).scatter(2, x.argsort(2), m.a(x))), {}, id="scatter", marks=slow),
        pytest.param(attend, {}, id="attention", marks=slow),
        pytest.param(lambda m, x: m.c(m.b(m.a(x).cumsum(1))[:, -1]), {}, id="the last row", marks=slow),
        pytest.param(lambda m, x: m.c(torch.cat([m.a(x), m.b(x)], 1)).argmax(1), {}, id="cat", marks=slow),
        pytest.param(
            along_length(lambda m, x: m.k(x)), {"k": lambda: nn.Conv1d(8, 8, 3, 2, 1)}, id="conv", marks=slow
        ),
    ],
)
def test_padding_never_counts(driver, forward, others):
    model, data = Three(forward, **others), batches((2, 5), (1, 9), (3, 3))
    layers = calibrated(model, data, data[0], shapes=RANGES)
    for name, rows in inputs_in_torch(model, data).items():
        check(layers[name], rows)


@slow
def test_padding_that_the_analysis_misses_still_does_not_count(driver, monkeypatch):
    monkeypatch.setattr(observing, "with_extents_found", lambda _, probes, __: probes)
    model, data = Three(lambda m, x: m.b(m.a(x))), batches((9,), (2,))
    moments = input_moments(calibrated(model, data, data[0], shapes=[{"x": [(1, 16), 8]}])["b"])
    rows = inputs_in_torch(model, data)["b"]
    assert moments.count == 11
    np.testing.assert_allclose(moments.mean, rows.mean(0), atol=1e-5)


class Stateful(Three):
    def __init__(self):
        super().__init__(lambda m, x: m.c(m.b(m.total.add_(m.a(x).detach()))))
        self.register_buffer("total", torch.zeros(2, 8))


@slow
def test_state_carries_and_starts_anew_in_each_part(driver, monkeypatch):
    monkeypatch.setattr(observing, "MOST_BYTES", 2 * 64)
    data, activities = batches((2,), (2,), (2,)), []
    layers = calibrated(Stateful(), data, data[0], progress=lambda *report: activities.append(report))
    assert ("Calibrating (part 2 of 2)", 3, 3) in activities and ("Reading samples", 3, 0) in activities
    for name, rows in inputs_in_torch(Stateful(), data).items():
        check(layers[name], rows)


@slow
def test_layers_that_no_sample_reaches_are_named(driver):
    model = Three(lambda m, x: m.b(m.k(m.a(x))[0]), k=lambda: nn.GRU(8, 8))
    data = batches((20, 1), (20, 1))
    models, examples = {"first": model, "second": nn.Linear(8, 3)}, {"first": data[0], "second": data[0]}
    with pytest.warns(UserWarning, match="saw no input for 2 layers"):
        layers = calibrated(models, [{"first": x} for x in data], examples)
    assert sum(input_moments(layer) is None for layer in layers.values()) == 2
    check(
        next(layer for name, layer in layers.items() if name.endswith("b")), inputs_in_torch(model, data)["b"]
    )


def test_nan_inside_the_model_names_the_sample_and_the_layer(driver):
    model, x = Three(lambda m, x: m.c(m.b(m.a(x) + x.sqrt()))), torch.ones(2, 8)
    with pytest.raises(pipeline.InputError, match=r"sample 1 of .* NaN first shows in the input of b"):
        pipeline.compile(model, x, quantize="int8", calibration=[x, -x])


@slow
def test_nan_that_the_model_discards_is_left_out(driver):
    model, data = Three(lambda m, x: m.a(x.sqrt()).nan_to_num()), [torch.tensor([[4.0] * 8, [-1.0] * 8])]
    layer = calibrated(model, data, data[0])["a"]
    seen = statistics_of(layer.readers[0].op.operands[layer.readers[0].activation])
    assert seen.nonfinite and (seen.least == 2).all() and input_moments(layer).count == 1


@slow
def test_the_same_samples_give_the_same_bytes(driver, tmp_path):
    model, data = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 64)), batches(*[(2,)] * 20)
    np.savez(tmp_path / "data.npz", torch.cat(data).numpy())
    for name, calibration in (("a", iter(data)), ("b", tmp_path / "data.npz")):
        pipeline.compile(model, data[0], quantize="w4a8", calibration=calibration).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_calibration_says_that_it_needs_a_device(monkeypatch):
    def refuse(*_):
        raise pipeline.DeviceError("there is no driver")

    monkeypatch.setattr(runner.Device, "__init__", refuse)
    x = torch.ones(2, 8)
    with pytest.raises(pipeline.DeviceError, match=r"calibrating .* Vulkan device"):
        pipeline.compile(nn.Linear(8, 8), x, target="portable", quantize="w8a8", calibration=[x])


def test_data_that_nothing_would_read_or_that_is_a_placeholder_is_refused():
    x = torch.zeros(2, 8)
    with pytest.raises(pipeline.UsageError, match="guides --quantize or --max-error"):
        pipeline.compile(nn.Linear(8, 8), x, calibration=[x + 1])
    with pytest.raises(pipeline.InputError, match="only zeros"):
        pipeline.compile(nn.Linear(8, 8), x, target="portable", quantize="w8a8", calibration=[x, x])


@pytest.mark.parametrize("parts", [1, 7, 600])
def test_tallies_do_not_depend_on_batches_or_on_a_growing_range(parts):
    rows = np.random.default_rng(0).standard_normal((600, 4), np.float32)
    rows[-1] = -1e9, 0, -0.0, 1e4
    ranges, moments = RangeTally(1, 4), MomentTally((1,), 4)
    for part in np.array_split(rows, parts):
        ranges.add(part, True)
        moments.add(part, True)
    seen, wide = ranges.result(), rows.astype(np.float64)
    np.testing.assert_array_equal([seen.least, seen.most], [rows.min(0), rows.max(0)])
    np.testing.assert_allclose([seen.mean, seen.squares], [wide.mean(0), (wide**2).mean(0)], 1e-6)
    np.testing.assert_allclose(np.repeat(seen.centres, seen.counts), np.sort(rows, None), 1 / 64)
    np.testing.assert_allclose(moments.result().second[0], wide.T @ wide / 600, 1e-4)


@pytest.mark.parametrize(("channels", "block"), [(1000, 1000), (2048, 1024), (1543, 1)])
def test_long_vectors_keep_diagonal_blocks(channels, block):
    rows = np.random.default_rng(0).standard_normal((3, channels), np.float32)
    (tally := MomentTally((1,), channels)).add(rows, True)
    second, last = tally.result().second, rows[:, -block:]
    assert second.shape == (channels // block, block, block)
    np.testing.assert_allclose(second[-1], last.T @ last / 3, atol=1e-5)
