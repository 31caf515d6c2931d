"""torch.compile(backend="pipeline"), found through the package's entry point."""

import copy

import pytest
import torch

from frontends.harness import assert_close, floats


@pytest.fixture(autouse=True)
def fresh_dynamo(driver):
    torch.compiler.reset()
    with torch.no_grad():
        yield


def network():
    return torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU()).eval()


def test_new_shapes_and_new_weights_give_new_results():
    model, other = network(), network()
    compiled = torch.compile(model, backend="pipeline")
    for rows in (2, 3, 7):
        assert_close(compiled(floats(rows, 5)), model(floats(rows, 5)))
    model[1].running_mean += 1
    assert_close(compiled(floats(7, 5)), model(floats(7, 5)))
    assert_close(torch.compile(other, backend="pipeline")(floats(7, 5)), other(floats(7, 5)))


def test_quantized_weights():
    from zoo import quantizers

    model = quantizers.torchao(torch.nn.Sequential(torch.nn.Linear(64, 8)), "w4")
    assert_close(torch.compile(model, backend="pipeline")(floats(2, 64)), model(floats(2, 64)))


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.nn.Buffer(torch.zeros(3))

    def forward(self, x):
        self.total += x.mul_(2)
        return self.total * x, x.shape[0]


def test_changes_to_inputs_and_buffers_reach_the_caller():
    model = Accumulator()
    eager, compiled = copy.deepcopy(model), torch.compile(model, backend="pipeline", dynamic=True)
    x, y = floats(3), floats(3)
    for _ in range(2):
        assert_close([compiled(x)[0], x, model.total], [eager(y)[0], y, eager.total])


def test_a_write_that_pytorch_does_not_count_gives_new_results():
    model, x = torch.nn.Linear(5, 4), floats(2, 5)
    compiled = torch.compile(model, backend="pipeline")
    compiled(x)
    model.weight.data += 1
    assert_close(compiled(x), model(x))
