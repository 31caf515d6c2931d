"""`nn.RNN`, `nn.GRU` and `nn.LSTM`."""

import pytest
import torch
from torch import nn

import pipeline
from loops.pytorch_harness import Net, compare, drawn
from support.marks import repeats

LAYERS = {
    "tanh": lambda: nn.RNN(3, 4, bias=False, batch_first=True),
    "relu": lambda: nn.RNN(3, 4, 2, "relu", bidirectional=True),
    "gru": lambda: nn.GRU(3, 4, 2, batch_first=True, dropout=0.5, bidirectional=True),
    "lstm": lambda: nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2),
    "lstm without biases": lambda: nn.LSTM(3, 5, bias=False, proj_size=2),
}
INPUTS = [drawn(3, 2, 3), drawn(1, 1, 3), drawn(7, 7, 3), drawn(1, 6, 3)]


def of(layer, function=lambda self, x: self.layer(x), **members):
    torch.manual_seed(0)
    return Net(function, layer=layer(), **members).eval()


@pytest.mark.parametrize("name", repeats(LAYERS, quick=["tanh"]))
def test_a_range_of_lengths_and_batches(driver, name):
    compare(of(LAYERS[name]), INPUTS, shapes={"x": [(1, 7), (1, 7), 3]})


def streaming(self, x):
    y, (self.h, self.c) = self.layer(x, (self.h, self.c))
    return y


@pytest.mark.models
def test_a_stream_without_a_batch(driver):
    net = of(lambda: nn.LSTM(3, 4, 2), streaming, h=drawn(2, 4), c=drawn(2, 4, seed=1))
    compare(net, [x[:, 0] for x in INPUTS], shapes={"x": [(1, 7), 3]})


@pytest.mark.models
def test_the_length_changes_no_op(driver, tmp_path):
    def line_count(source, *examples, **options):
        return len(str(pipeline.lower(source, "imported", *examples, **options)).splitlines())

    net, counts = of(lambda: nn.LSTM(3, 4)), []
    for steps in (16, 4096):
        counts.append(line_count(net, (drawn(2, 1, 3),), shapes={"x": [(1, steps), 1, 3]}))
    assert counts[0] == counts[1]
    torch.export.save(torch.export.export(net, (x := drawn(12, 1, 3),)), path := tmp_path / "lstm.pt2")
    text, _ = compare(net, [x], source=path)
    assert text.count("matmul") == 2


def test_dropout_between_layers_is_refused():
    with pytest.raises(pipeline.CompileError, match=r"torch.gru.*\.eval\(\)"):
        pipeline.lower(of(LAYERS["gru"]).train(), "imported", (INPUTS[0],))
