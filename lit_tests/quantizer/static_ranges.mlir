// RUN: pipeline opt --split-input-file --quantize-model="scheme=w8a8" --mlir-print-local-scope %s | FileCheck %s
// RUN: pipeline opt --split-input-file --quantize-model="scheme=w8a8" --explain %s 2>&1 >/dev/null \
// RUN:   | FileCheck %s --check-prefix=WHY

// -1 to 3 is 64 codes below zero and 191 above. The result is not rounded.
// CHECK-LABEL: @asymmetric
// CHECK-NEXT: quant.qcast %arg0 {pipeline.reciprocal} {{.*}}!quant.uniform<i8:f32, 0.0157068{{[0-9]*}}:-64>
// CHECK: %[[X:.*]] = quant.dcast {{.*}} tensor<8x2x!quant.uniform<i8:f32, 0.0157068{{[0-9]*}}:-64>>
// CHECK: %[[Y:.*]] = linalg.matmul ins(%[[X]],
// CHECK-NEXT: return %[[Y]]
!t = tensor<8x2xf32>
func.func @asymmetric(%x: !t {pipeline.statistics = {least = -1.0, most = 3.0}}, %start: !t) -> !t {
  %w = arith.constant dense<[[1.0, -2.0], [2.0, 1.0]]> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %w : !t, tensor<2x2xf32>) outs(%start : !t) -> !t
  return %y : !t
}

// -----

// The range of a constant tensor still includes zero.
// CHECK-LABEL: @constant
// CHECK-NEXT: quant.qcast {{.*}}!quant.uniform<i8:f32, 1.000000e+00:-128>
!t = tensor<8x2xf32>
func.func @constant(%x: !t {pipeline.statistics = {least = 255.0, most = 255.0}}, %start: !t) -> !t {
  %w = arith.constant dense<[[1.0, -2.0], [2.0, 1.0]]> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %w : !t, tensor<2x2xf32>) outs(%start : !t) -> !t
  return %y : !t
}

// -----

// One element in a billion costs less to clip than to cover, so the range ends at 255, and not at 1020.
// CHECK-LABEL: @clipped
// CHECK-NEXT: quant.qcast {{.*}}!quant.uniform<i8:f32, 1.000000e+00:-128>
!t = tensor<8x2xf32>
func.func @clipped(%x: !t {pipeline.statistics = {least = 0.0, most = 1020.0,
    centres = dense<[255.0, 1020.0]> : tensor<2xf32>, counts = dense<[1000000000, 1]> : tensor<2xi64>}}, %start: !t) -> !t {
  %w = arith.constant dense<[[1.0, -2.0], [2.0, 1.0]]> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %w : !t, tensor<2x2xf32>) outs(%start : !t) -> !t
  return %y : !t
}

// -----

// Channel 1 is 64 times as large as the others, and has small weights. The Q gets a scale for each channel, and
// the layer reads the codes with the largest. Its weights make up for that, so none is rounded to 2 or less.
// Channel 2 was never seen to differ from zero, and gets room all the same.
// CHECK-LABEL: @outlying_channel
// CHECK-NEXT: %[[Q:.*]] = quant.qcast {{.*}}!quant.uniform<i8:f32:1, {0.01{{[0-9]*}}:-128,1.000000e+00:-128,0.01{{[0-9]*}}:-128}>
// CHECK-NEXT: %[[CODES:.*]] = quant.scast %[[Q]]
// CHECK: arith.constant dense<{{\[\[}}{{1?[0-9][0-9]}}, {{1?[0-9][0-9]}}, {{1?[0-9][0-9]}}], [-{{1?[0-9][0-9]}}, {{1?[0-9][0-9]}}, -{{1?[0-9][0-9]}}]]> : tensor<2x3xi8>
// CHECK: quant.scast %[[CODES]] : tensor<8x3xi8> to tensor<8x3x!quant.uniform<i8:f32, 1.000000e+00:-128>>
func.func @outlying_channel(%x: tensor<8x3xf32> {pipeline.statistics = {axis = 1,
    least = dense<0.0> : tensor<3xf32>, most = dense<[4.0, 255.0, 0.0]> : tensor<3xf32>}}, %start: tensor<8x2xf32>) -> tensor<8x2xf32> {
  %w = arith.constant dense<[[64.0, -64.0], [1.0, 1.0], [64.0, -64.0]]> : tensor<3x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x3xf32>, tensor<3x2xf32>) outs(%start : tensor<8x2xf32>) -> tensor<8x2xf32>
  return %y : tensor<8x2xf32>
}

// -----

// A feature that is far larger than the others is no mask.
// CHECK-LABEL: @large_feature
// CHECK-NEXT: quant.qcast {{.*}}!quant.uniform<i8:f32:1, {
func.func @large_feature(%x: tensor<8x3xf32> {pipeline.statistics = {axis = 1,
    least = dense<0.0> : tensor<3xf32>, most = dense<[1.0, 65536.0, 1.0]> : tensor<3xf32>,
    centres = dense<[1.0, 65536.0]> : tensor<2xf32>, counts = dense<[2000, 1000]> : tensor<2xi64>}},
    %start: tensor<8x2xf32>) -> tensor<8x2xf32> {
  %w = arith.constant dense<[[1.0, -1.0], [2.0e-5, 2.0e-5], [1.0, 2.0]]> : tensor<3x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x3xf32>, tensor<3x2xf32>) outs(%start : tensor<8x2xf32>) -> tensor<8x2xf32>
  return %y : tensor<8x2xf32>
}

// -----

// No range serves these, so each call finds the scales, and there is no Q.
// CHECK-LABEL: @dynamic
// CHECK-NOT: quant.qcast
// CHECK-COUNT-5: math.roundeven
// CHECK-NOT: quant.qcast
// WHY-DAG: the input of tokens is not static: a range that holds its outliers would round the rest away
// WHY-DAG: the input of masked is not static: it holds infinities, or numbers that serve as such
// WHY-DAG: the input of infinite is not static: it holds infinities, or numbers that serve as such
// WHY-DAG: the input of dead is not static: calibration saw only zeros in it
// WHY-DAG: the input of unseen is not static: calibration has not seen it
!t = tensor<8x2xf32>
!w = tensor<2x2xf32>
func.func @dynamic(
    %tokens: !t {pipeline.statistics = {least = 0.0, most = 2000.0,
      centres = dense<[1.0, 50.0, 2000.0]> : tensor<3xf32>, counts = dense<[980, 10, 10]> : tensor<3xi64>}},
    %masked: !t {pipeline.statistics = {least = -1.0e9, most = 1.0,
      centres = dense<[-1.0e9, 1.0]> : tensor<2xf32>, counts = dense<[800, 200]> : tensor<2xi64>}},
    %infinite: !t {pipeline.statistics = {least = -1.0, most = 1.0, nonfinite = true}},
    %dead: !t {pipeline.statistics = {least = 0.0, most = 0.0}},
    %unseen: !t, %start: !t) -> !t {
  %w0 = arith.constant dense<[[1.0, -2.0], [2.0, 1.0]]> : !w loc("tokens")
  %w1 = arith.constant dense<[[1.0, -2.0], [2.0, 2.0]]> : !w loc("masked")
  %w2 = arith.constant dense<[[1.0, -2.0], [2.0, 3.0]]> : !w loc("infinite")
  %w3 = arith.constant dense<[[1.0, -2.0], [2.0, 4.0]]> : !w loc("dead")
  %w4 = arith.constant dense<[[1.0, -2.0], [2.0, 5.0]]> : !w loc("unseen")
  %0 = linalg.matmul ins(%tokens, %w0 : !t, !w) outs(%start : !t) -> !t
  %1 = linalg.matmul ins(%masked, %w1 : !t, !w) outs(%0 : !t) -> !t
  %2 = linalg.matmul ins(%infinite, %w2 : !t, !w) outs(%1 : !t) -> !t
  %3 = linalg.matmul ins(%dead, %w3 : !t, !w) outs(%2 : !t) -> !t
  %4 = linalg.matmul ins(%unseen, %w4 : !t, !w) outs(%3 : !t) -> !t
  return %4 : !t
}
