"""What each layer costs the outputs."""

import pytest
import torch

import pipeline
from dialect_passes import Recipe, find_layers, quantize_model, values_to_observe
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline._driver.quantizing.calibration import calibrate
from pipeline._driver.quantizing.costs import layer_costs
from pipeline._driver.quantizing.errors import output_errors, outputs_of, worst
from pipeline._driver.quantizing.samples import read_samples
from pipeline_ir.editing import clone_module
from quantizer.chains import in_onnx, random_inputs, random_weights


def imported(model, data, **options):
    compilation = Compilation(model, Options(**options))
    module = compilation.advance("imported")
    return module, read_samples(data, module), compilation.runner


def assert_as_if_compiled_alone(module, samples, runner, scheme, count):
    names = [layer.name for layer in find_layers(module)]
    costs = layer_costs(module, Recipe(layers=dict.fromkeys(names, scheme)), samples, runner)
    assert [cost.name for cost in costs] == names and len(names) == count
    with runner.load(module) as original:
        for cost in costs:
            quantize_model(alone := clone_module(module), Recipe(layers={cost.name: scheme}))
            with runner.load(alone) as model:
                error = worst(output_errors(outputs_of(original, samples), outputs_of(model, samples)))
            assert error > 0 and cost.error == pytest.approx(error, rel=0.02), cost.name


class Tied(torch.nn.Module):
    """A lookup, a convolution, a linear in a loop, state, and a head that is tied to the lookup."""

    def __init__(self):
        super().__init__()
        self.tokens = torch.nn.Embedding(50, 32)
        self.mix = torch.nn.Conv1d(32, 32, 3, padding=1)
        self.recurrence = torch.nn.GRU(32, 32, batch_first=True)
        self.register_buffer("total", torch.zeros(32))

    def forward(self, ids):
        x, _ = self.recurrence(self.mix(self.tokens(ids).mT).mT.relu())
        self.total += x.mean((0, 1))
        logits = (x + self.total) @ self.tokens.weight.T
        return logits, logits.argmax(-1)


def test_a_cost_is_the_error_with_that_layer_alone_quantized(driver):
    assert_as_if_compiled_alone(*imported(in_onnx(random_weights(2)), random_inputs(3)), "int4", 2)


@pytest.mark.models
@pytest.mark.parametrize("scheme", ["int4", "w8a8", "f16"])
def test_costs_with_ranges_loops_state_and_tied_weights(driver, scheme):
    torch.manual_seed(0)
    data = [torch.randint(50, (1, length)) for length in (5, 9, 2)]
    options = {"example_inputs": (data[0],), "shapes": [{"ids": [1, (2, 16)]}]}
    assert_as_if_compiled_alone(*imported(Tied().eval(), data, **options), scheme, 4)


@pytest.mark.models
@pytest.mark.parametrize("spoiled", ["block.0", "block.3"])
def test_a_spoiled_layer_ranks_first_and_takes_all_the_blame(driver, spoiled):
    weights, inputs = random_weights(), random_inputs(4)
    # The outliers meet a channel that is always zero, so they only widen the scales.
    for array in (*weights.values(), *inputs):
        array[:, 0] = 0
    weights[spoiled][0, 1:] = 10
    module, samples, runner = imported(in_onnx(weights), inputs)
    costs = layer_costs(module, pipeline.Recipe(layers=dict.fromkeys(weights, "int8")), samples, runner)
    *_, second, first = sorted(costs, key=lambda cost: cost.error)
    assert first.name == spoiled and first.error > 2 * second.error


@pytest.mark.models
def test_outliers_in_a_layers_input_make_it_the_costliest_of_static_layers(driver):
    class Spiked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(3))

        def forward(self, x):
            x = x + self.layers[0](x).tanh()
            # The first row widens the range of every channel, and is then dropped.
            spiked = torch.cat([x[:1] * 300, x])
            x = x + self.layers[1](spiked)[1:].tanh()
            return x + self.layers[2](x).tanh()

    torch.manual_seed(0)
    data = list(torch.randn(8, 8, 64))
    module, samples, runner = imported(Spiked(), data, example_inputs=(data[0],))
    recipe = Recipe("w8a8", {f"layers.{n}": "w8a8" for n in range(3)})
    calibrate(module, samples, runner, values_to_observe(module, recipe))
    before, spoiled, after = (cost.error for cost in layer_costs(module, recipe, samples, runner))
    assert spoiled > 10 * max(before, after) > 0
