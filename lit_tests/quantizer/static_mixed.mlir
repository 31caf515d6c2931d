// RUN: pipeline opt --quantize-model="scheme=w8a8 layers=kept:float" --mlir-print-local-scope %s | FileCheck %s

// A layer that the recipe leaves in floats reads floats, although its sibling reads codes.
// CHECK-LABEL: @mixed
// CHECK: %[[FLOATS:.*]] = linalg.conv_1d_ncw_fcw
// CHECK-NEXT: quant.qcast %[[FLOATS]]
// CHECK: linalg.conv_1d_ncw_fcw ins(%[[FLOATS]],
// CHECK: %[[ROUNDED:.*]] = quant.dcast {{.*}} to tensor<1x2x8xf32>
// CHECK: linalg.conv_1d_ncw_fcw ins(%[[ROUNDED]],
!t = tensor<1x2x8xf32>
!w = tensor<2x2x1xf32>
func.func @mixed(%x: !t {pipeline.statistics = {least = -1.0, most = 1.0}}, %start: !t) -> (!t, !t) {
  %w0 = arith.constant dense<[[[1.0], [-1.0]], [[2.0], [2.0]]]> : !w
  %w1 = arith.constant dense<[[[1.0], [-2.0]], [[2.0], [3.0]]]> : !w loc("kept")
  %w2 = arith.constant dense<[[[1.0], [-2.0]], [[2.0], [4.0]]]> : !w
  %0 = linalg.conv_1d_ncw_fcw {pipeline.statistics = {least = -4.0, most = 4.0}} ins(%x, %w0 : !t, !w) outs(%start : !t) -> !t
  %1 = linalg.conv_1d_ncw_fcw ins(%0, %w1 : !t, !w) outs(%start : !t) -> !t
  %2 = linalg.conv_1d_ncw_fcw ins(%0, %w2 : !t, !w) outs(%start : !t) -> !t
  return %1, %2 : !t, !t
}
