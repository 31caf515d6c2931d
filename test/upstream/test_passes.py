"""Upstream behaviour that the passes work around. When one of these fails, its workaround can go."""

import numpy as np
import pytest
from torch_mlir import ir, rewrite
from torch_mlir.passmanager import PassManager

from pipeline._reference import Reference

PAIR = """
!q = !quant.uniform<i8:f32, 1.0>
func.func @main(%x: tensor<5xf32>) -> (tensor<5xf32>, tensor<5xi8>) {
  %q = quant.qcast %x : tensor<5xf32> to tensor<5x!q>
  %y = quant.dcast %q : tensor<5x!q> to tensor<5xf32>
  %codes = quant.scast %q : tensor<5x!q> to tensor<5xi8>
  return %y, %codes : tensor<5xf32>, tensor<5xi8>
}"""


@pytest.fixture(autouse=True)
def context():
    with ir.Context(), ir.Location.unknown():
        yield


def test_the_greedy_driver_folds_a_pair_away():
    module = ir.Module.parse(PAIR)
    rewrite.apply_patterns_and_fold_greedily(module, rewrite.RewritePatternSet().freeze())
    assert "quant.dcast" not in str(module)


def test_lower_quant_ops_truncates():
    module = ir.Module.parse(PAIR)
    PassManager.parse("builtin.module(func.func(lower-quant-ops))").run(module.operation)
    _, codes = Reference(module).run([np.float32([-1.5, 0.7, 3.5, 0, 0])])
    assert codes[:3].tolist() == [-1, 0, 3]


def test_the_greedy_driver_visits_an_op_built_in_python_only_in_its_next_sweep():
    module, visits = ir.Module.parse(PAIR), []

    def rebuild_once(op, rewriter):
        visits.append(op.name)
        if visits.count("quant.qcast") > 1 or op.name != "quant.qcast":
            return True
        with rewriter.ip:
            rewriter.replace_op(op, ir.Operation.create(op.name, [op.result.type], list(op.operands)))
        return False

    patterns, config = rewrite.RewritePatternSet(), rewrite.GreedyRewriteConfig()
    patterns.add("quant.qcast", rebuild_once)
    patterns.add("func.return", rebuild_once)
    config.enable_folding, config.use_top_down_traversal = False, True
    rewrite.apply_patterns_and_fold_greedily(module, patterns.freeze(), config)
    assert visits == ["quant.qcast", "func.return"] * 2


def test_a_storage_cast_refuses_float_codes():
    with pytest.raises(ir.MLIRError, match="signless integer or quantized type"):
        ir.Module.parse("""func.func @f(%x: f8E4M3FN) {
          %0 = quant.scast %x : f8E4M3FN to !quant.uniform<f8E4M3FN:f32, 1.0>
          return }""")


def test_scatter_does_not_bufferize():
    module = ir.Module.parse("""
    func.func @f(%x: tensor<1xf32>, %y: tensor<4xf32>, %at: tensor<1x1xi32>) -> tensor<4xf32> {
      %0 = tensor.scatter %x into %y[%at] scatter_dims([0]) unique
          : (tensor<1xf32>, tensor<4xf32>, tensor<1x1xi32>) -> tensor<4xf32>
      return %0 : tensor<4xf32>
    }""")
    with pytest.raises(ir.MLIRError, match="not bufferized"):
        PassManager.parse("builtin.module(one-shot-bufferize)").run(module.operation)


def test_the_location_of_a_diagnostic_is_not_downcast():
    with pytest.raises(ir.MLIRError) as caught:
        ir.Module.parse("nonsense")
    assert not isinstance(caught.value.error_diagnostics[0].location, ir.FileLineColLoc)
