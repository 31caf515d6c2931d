"""MLIR with `?`, as torch-mlir writes it, against PyTorch at each size."""

import pytest
import torch
from torch.export import Dim
from torch_mlir import fx

import pipeline
from frontends.harness import Function, assert_close, floats
from support.marks import repeats
from support.ranges import drawn_sizes, poison

WEIGHTS = floats(8, 12)
RANGES = [(1, 3), (1, 20)]


def function(x):
    """torch-mlir's own linalg for a view with `?` is wrong, so the dialects share no matmul of rank 3."""
    joined = torch.cat([x, x[:, -1:] * 2], 1)
    return x.mean(1) @ WEIGHTS, torch.bmm(x, x.mT).softmax(-1), joined.flip(1), torch.arange(x.shape[1])


@pytest.mark.parametrize("dialect", repeats(["torch", "linalg-on-tensors"], quick=["torch"]))
def test_every_size_matches_pytorch(dialect, tmp_path, driver):
    dynamic = (({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},),)
    program = torch.export.export(Function(function), (floats(2, 5, 8),), dynamic_shapes=dynamic)
    (tmp_path / "model.mlir").write_text(str(fx.export_and_import(program, output_type=dialect)))
    with pipeline.load(pipeline.compile(tmp_path / "model.mlir", shapes={"arr_0": [*RANGES, 8]})) as loaded:
        for size in drawn_sizes(RANGES, 5):
            x = floats(*size, 8)
            assert_close(poison(loaded)(x), function(x), 2e-5)
