"""A program whose layers repeat is decomposed a call at a time, and gives PyTorch's results all the same."""

import pytest
import torch
from torch.export import ExportedProgram

import pipeline
from frontends.harness import Function, assert_close, floats, imported


def layer(x, weight):
    with torch.no_grad():
        bias = weight.sum(0).cos()
    low, high = torch.nn.functional.linear(x * x, weight, bias).split(2, -1)
    # Calls that differ only in the type of a number, or in whether their operands are one tensor
    steps = (x > 0).int() * 2 + (x > 0).int() * 2.0
    joined = torch.cat([high, low * high], -1).t().reshape(3, 4).log_softmax(-1)
    return (joined + steps * x * torch.tensor([1.0, -1.0, 0.5, 0.25])).tanh()


def in_place(x, weight):
    y = layer(x, weight)
    y[0].add_(1)
    return y


@pytest.mark.parametrize(
    ("step", "is_traced_whole"), [(layer, False), pytest.param(in_place, True, marks=pytest.mark.models)]
)
def test_only_what_may_depend_on_its_neighbours_is_traced_whole(step, is_traced_whole, monkeypatch):
    def network(x, *weights):
        for weight in weights:
            x = step(x, weight)
        return x

    model, x = Function(network, *(floats(4, 4, seed=n) / 4 for n in range(4))), floats(3, 4)
    program, traced, trace = torch.export.export(model, (x,)), [], ExportedProgram.run_decompositions
    monkeypatch.setattr(
        ExportedProgram, "run_decompositions", lambda *given: traced.append(given[0]) or trace(*given)
    )
    assert_close(pipeline.load(imported(program), "reference")(x), model(x))
    assert [other is program for other in traced] == [is_traced_whole]
