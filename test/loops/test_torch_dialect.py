"""Loops, branches and sizes from the data in the torch dialect."""

import numpy as np
import pytest
import torch
from torch_mlir import fx

import pipeline
from dialects.program import parse
from loops.harness import check, models_of
from loops.pytorch_harness import Net, compare, drawn


def as_the_importer_writes(_, x):
    def step(count, y):
        return count + 1, y / 2

    count, halved = torch.while_loop(lambda _, y: y.abs().sum() > 1, step, (torch.tensor(0), x * 3))
    rows, length, y = x[x[:, 0] > 0], (x[0] > 0).sum().item(), x.clone()
    y[x > 0] = x[x > 0].flip(0)
    torch._check(length >= 0)
    return (
        count,
        halved,
        y,
        rows.sin().sum(0),
        *x.round().unique(return_counts=True),
        x.nonzero()[:length],
        x[:, x[0].argmax().item()],
        torch.arange(length) + torch.ones(length),
    )


@pytest.mark.models
def test_what_torch_mlirs_importer_writes(driver):
    inputs = [drawn(5, 4), -drawn(5, 4).abs() / 100]
    text = str(fx.export_and_import(net := Net(as_the_importer_writes), inputs[0]))
    assert "torch.prim.Loop" in text
    compare(net, inputs, source=parse(text))


SCRIPTED = """
!T = !torch.vtensor<[?],f32>
func.func @main(%x: !T, %n: !torch.vtensor<[],si64>) -> !T {
  %true = torch.constant.bool true
  %one = torch.constant.int 1
  %count = torch.aten.Int.Tensor %n : !torch.vtensor<[],si64> -> !torch.int
  %last = torch.prim.Loop %count, %true, init(%x) {
  ^bb0(%step: !torch.int, %y: !T):
    %is_late = torch.aten.gt.int %step, %one : !torch.int, !torch.int -> !torch.bool
    %next = torch.prim.If %is_late -> (!T) {
      %sum = torch.aten.add.Scalar %y, %step, %one : !T, !torch.int, !torch.int -> !T
      torch.prim.If.yield %sum : !T
    } else {
      %product = torch.aten.mul.Tensor %y, %x : !T, !T -> !T
      torch.prim.If.yield %product : !T
    }
    torch.prim.Loop.condition %true, iter(%next : !T)
  } : (!torch.int, !torch.bool, !T) -> !T
  return %last : !T
}
"""


def test_a_counted_loop_around_a_branch(driver):
    models = models_of(pipeline.lower(parse(SCRIPTED), "imported", shapes={"arg0": [(1, 5)]}))
    x = np.arange(3, dtype=np.float32)
    for count, expected in ((0, x), (1, x**2), (4, x**3 + 5)):
        check(models, [x, np.array(count)], [expected])


def test_the_ops_of_a_body_are_checked():
    with pytest.raises(pipeline.CompileError, match=r"aten\.erfinv is not supported"):
        text = SCRIPTED.replace("mul.Tensor %y, %x : !T, !T", "erfinv %y : !T")
        pipeline.compile(parse(text), target="portable", shapes={"arg0": [3]})
