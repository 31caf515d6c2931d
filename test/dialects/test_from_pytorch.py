"""What torch-mlir itself writes in TOSA and StableHLO, with its weights as resources."""

import pytest
import torch
from torch import nn
from torch_mlir import fx

from dialects.program import assert_agree, run


@pytest.mark.models
@pytest.mark.parametrize("dialect", ["tosa", "stablehlo"])
def test_a_float_network_matches_pytorch(dialect, driver, tmp_path):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.AvgPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 16), nn.LayerNorm(16), nn.Softmax(-1)).eval()
    x = torch.randn(2, 3, 8, 8)
    (path := tmp_path / "model.mlir").write_text(str(fx.export_and_import(model, x, output_type=dialect)))
    assert_agree(run(path, [x.numpy()], driver)[0], [model(x).detach().numpy()])
