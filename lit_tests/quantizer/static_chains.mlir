// RUN: pipeline opt --split-input-file --quantize-model="scheme=w8a8" --mlir-print-local-scope %s | FileCheck %s
// RUN: pipeline opt --split-input-file --quantize-model="scheme=w8a8" --optimize %s \
// RUN:   | FileCheck %s --check-prefix=OPTIMIZED

// The factor and the offset go into the weights and the bias. The Q follows the whole epilogue, and the residual sum
// reads the codes that the second convolution reads. That sum is the model's result, so it is not rounded.
// CHECK-LABEL: @residual
// CHECK: arith.constant dense<{{\[\[}}12{{.}}, -12{{.}}], [-12{{.}}, -12{{.}}]]> : tensor<2x2xi8>
// CHECK: %[[BIAS:.*]] = arith.constant dense<[5.000000e+00, 6.000000e+00]>
// CHECK: %[[START:.*]] = linalg.broadcast ins(%[[BIAS]]
// CHECK: %[[SUMS:.*]] = linalg.conv_1d_ncw_fcw {{.*}} outs(%[[START]]
// CHECK-NEXT: %[[RELU:.*]] = linalg.max {{.*}}ins(%[[SUMS]],
// CHECK-NEXT: quant.qcast %[[RELU]] {{.*}}!quant.uniform<i8:f32, 1.000000e+00:-128>
// CHECK: %[[ROUNDED:.*]] = quant.dcast
// CHECK-NOT: quant.qcast
// CHECK: %[[SUM:.*]] = linalg.add ins(%{{.*}}, %[[ROUNDED]] :
// CHECK-NEXT: return %[[SUM]]
!t = tensor<1x2x8xf32>
!w = tensor<2x2x1xf32>
func.func @residual(%x: !t {pipeline.statistics = {least = -1.0, most = 1.0}}) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %w0 = arith.constant dense<[[[1.0], [-1.0]], [[2.0], [2.0]]]> : !w
  %w1 = arith.constant dense<[[[1.0], [-2.0]], [[2.0], [3.0]]]> : !w
  %factors = arith.constant dense<[2.0, -3.0]> : tensor<2xf32>
  %offsets = arith.constant dense<[5.0, 6.0]> : tensor<2xf32>
  %0 = linalg.conv_1d_ncw_fcw ins(%x, %w0 : !t, !w) outs(%zeros : !t) -> !t
  %1 = linalg.generic {iterator_types = ["parallel", "parallel", "parallel"], indexing_maps = [
      affine_map<(n, c, w) -> (n, c, w)>, affine_map<(n, c, w) -> (c)>, affine_map<(n, c, w) -> (c)>, affine_map<(n, c, w) -> (n, c, w)>]}
      ins(%0, %factors, %offsets : !t, tensor<2xf32>, tensor<2xf32>) outs(%zeros : !t) {
  ^bb0(%sum: f32, %factor: f32, %offset: f32, %old: f32):
    %scaled = arith.mulf %sum, %factor : f32
    %shifted = arith.addf %scaled, %offset : f32
    linalg.yield %shifted : f32
  } -> !t
  %2 = linalg.max {pipeline.statistics = {least = 0.0, most = 255.0}} ins(%1, %zeros : !t, !t) outs(%zeros : !t) -> !t
  %3 = linalg.conv_1d_ncw_fcw ins(%2, %w1 : !t, !w) outs(%zeros : !t) -> !t
  %4 = linalg.add {pipeline.statistics = {least = -9.0, most = 9.0}} ins(%3, %2 : !t, !t) outs(%zeros : !t) -> !t
  return %4 : !t
}

// -----

// Both parts of the cat, and the pool of it, get one range. So the optimizer runs the cat and the pool on codes.
// CHECK-LABEL: @shared
// CHECK: linalg.conv_1d_ncw_fcw
// CHECK-COUNT-4: quant.qcast {{.*}}!quant.uniform<i8:f32, 1.000000e+00:-73>
// CHECK-NOT: quant.qcast
// OPTIMIZED-LABEL: @shared
// OPTIMIZED: tensor.concat {{.*}} -> tensor<1x4x8xi8>
// OPTIMIZED-NOT: quant.qcast
// OPTIMIZED: linalg.pooling_ncw_max {{.*}} -> tensor<1x4x7xi8>
// OPTIMIZED-NOT: quant.qcast
!t = tensor<1x2x8xf32>
!w = tensor<2x2x1xf32>
func.func @shared(%x: !t {pipeline.statistics = {least = -1.0, most = 1.0}}, %start: tensor<1x2x7xf32>) -> tensor<1x2x7xf32> {
  %zeros = arith.constant dense<0.0> : !t
  %w0 = arith.constant dense<[[[1.0], [-1.0]], [[2.0], [2.0]]]> : !w
  %w1 = arith.constant dense<[[[1.0], [-2.0]], [[2.0], [3.0]]]> : !w
  %w2 = arith.constant dense<[[[1.0], [2.0], [3.0], [4.0]], [[4.0], [3.0], [2.0], [1.0]]]> : tensor<2x4x1xf32>
  %0 = linalg.conv_1d_ncw_fcw {pipeline.statistics = {least = -55.0, most = 10.0}} ins(%x, %w0 : !t, !w) outs(%zeros : !t) -> !t
  %1 = linalg.conv_1d_ncw_fcw {pipeline.statistics = {least = -5.0, most = 200.0}} ins(%x, %w1 : !t, !w) outs(%zeros : !t) -> !t
  %2 = tensor.concat dim(1) %0, %1 {pipeline.statistics = {least = -55.0, most = 200.0}} : (!t, !t) -> tensor<1x4x8xf32>
  %window = tensor.empty() : tensor<2xf32>
  %least = arith.constant dense<0xFF800000> : tensor<1x4x7xf32>
  %3 = linalg.pooling_ncw_max {pipeline.statistics = {least = -20.0, most = 200.0}}
      ins(%2, %window : tensor<1x4x8xf32>, tensor<2xf32>) outs(%least : tensor<1x4x7xf32>) -> tensor<1x4x7xf32>
  %4 = linalg.conv_1d_ncw_fcw ins(%3, %w2 : tensor<1x4x7xf32>, tensor<2x4x1xf32>) outs(%start : tensor<1x2x7xf32>) -> tensor<1x2x7xf32>
  return %4 : tensor<1x2x7xf32>
}

// -----

// A stream that a norm reads stays in floats. Only the layers' own inputs are rounded.
// OPTIMIZED-LABEL: @normed
// CHECK-LABEL: @normed
// CHECK: %[[STREAM:.*]] = linalg.conv_1d_ncw_fcw
// CHECK-NOT: quant.qcast
// CHECK: %[[NORMED:.*]] = linalg.sub {{.*}}ins(%[[STREAM]],
// CHECK-NEXT: quant.qcast %[[NORMED]]
// CHECK-NOT: quant.qcast
// CHECK: linalg.add ins(%{{.*}}, %[[NORMED]] :
!t = tensor<1x2x8xf32>
!w = tensor<2x2x1xf32>
func.func @normed(%x: !t {pipeline.statistics = {least = -1.0, most = 1.0}}) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %none = arith.constant dense<0.0> : tensor<1x8xf32>
  %w0 = arith.constant dense<[[[1.0], [-1.0]], [[2.0], [2.0]]]> : !w
  %w1 = arith.constant dense<[[[1.0], [-2.0]], [[2.0], [3.0]]]> : !w
  %0 = linalg.conv_1d_ncw_fcw {pipeline.statistics = {least = -4.0, most = 4.0}} ins(%x, %w0 : !t, !w) outs(%zeros : !t) -> !t
  %1 = linalg.reduce { arith.addf } ins(%0 : !t) outs(%none : tensor<1x8xf32>) dimensions = [1]
  %2 = linalg.broadcast ins(%1 : tensor<1x8xf32>) outs(%zeros : !t) dimensions = [1]
  %3 = linalg.sub {pipeline.statistics = {least = -4.0, most = 4.0}} ins(%0, %2 : !t, !t) outs(%zeros : !t) -> !t
  %4 = linalg.conv_1d_ncw_fcw ins(%3, %w1 : !t, !w) outs(%zeros : !t) -> !t
  %5 = linalg.add ins(%4, %3 : !t, !t) outs(%zeros : !t) -> !t
  return %5 : !t
}
