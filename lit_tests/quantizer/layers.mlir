// RUN: %explain --quantize-model="layers=*:int8" %s | FileCheck %s

// The weights are what a constant computation leaves, and that computation goes.
// CHECK-LABEL: func @computed
// CHECK-NEXT:    %[[CODES:.*]] = arith.constant {{.*}} : tensor<2x4xi8>
// CHECK-NEXT:    %[[Q:.*]] = quant.scast %[[CODES]]
// CHECK-NEXT:    %[[ROWS:.*]] = quant.dcast %[[Q]]
// CHECK-NEXT:    tensor.empty
// CHECK-NEXT:    %[[W:.*]] = linalg.transpose ins(%[[ROWS]]
// CHECK-NEXT:    linalg.matmul ins(%arg0, %[[W]]
func.func @computed(%x: tensor<?x4xf32>, %zeros: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %v = arith.constant {pipeline.layer = "fc"} dense<[[1.0, 2.0], [3.0, -4.0], [5.0, 6.0], [7.0, 9.0]]> : tensor<4x2xf32>
  %empty = tensor.empty() : tensor<4x2xf32>
  %w = linalg.mul ins(%v, %v : tensor<4x2xf32>, tensor<4x2xf32>) outs(%empty : tensor<4x2xf32>) -> tensor<4x2xf32>
  // expected-remark @+1 {{fc (2 x 4) becomes int8}}
  %y = linalg.matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x2xf32>) outs(%zeros : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

// -----

// A lookup and a product on the left share one table of codes. A result keeps the floats.
// CHECK-LABEL: func @tied
// CHECK:         %[[FLOATS:.*]] = arith.constant {{.*}} : tensor<3x2xf32>
// CHECK:         %[[ROWS:.*]] = quant.dcast
// CHECK-NOT:     quant.dcast
// CHECK:         tensor.gather %[[ROWS]]
// CHECK:         linalg.matmul ins(%[[ROWS]], %arg1
// CHECK:         return {{.*}}, %[[FLOATS]] :
func.func @tied(%ids: tensor<5x1xindex>, %x: tensor<2x4xf32>, %zeros: tensor<3x4xf32>)
    -> (tensor<5x2xf32>, tensor<3x4xf32>, tensor<3x2xf32>) {
  %table = arith.constant dense<[[1.0, 2.0], [3.0, -4.0], [5.0, 6.0]]> : tensor<3x2xf32>
  // expected-remark @+1 {{embedding_0 (3 x 2) becomes int8}}
  %rows = tensor.gather %table[%ids] gather_dims([0]) : (tensor<3x2xf32>, tensor<5x1xindex>) -> tensor<5x2xf32>
  %y = linalg.matmul ins(%table, %x : tensor<3x2xf32>, tensor<2x4xf32>) outs(%zeros : tensor<3x4xf32>) -> tensor<3x4xf32>
  return %rows, %y, %table : tensor<5x2xf32>, tensor<3x4xf32>, tensor<3x2xf32>
}

// -----

// A convolution's rows have the taps before the channels. An op that widened f16 weights now takes f32.
// CHECK-LABEL: func @convolution
// CHECK:         quant.dcast {{.*}} to tensor<2x6xf32>
// CHECK-NEXT:    tensor.expand_shape {{.*}} into tensor<2x3x2xf32>
// CHECK:         %[[W:.*]] = linalg.transpose {{.*}} permutation = [0, 2, 1]
// CHECK-NEXT:    linalg.conv_1d_ncw_fcw ins(%arg0, %[[W]] : tensor<1x2x8xf16>, tensor<2x2x3xf32>)
func.func @convolution(%x: tensor<1x2x8xf16>, %zeros: tensor<1x2x6xf32>) -> tensor<1x2x6xf32> {
  %w = arith.constant dense<[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], [[-1.0, 2.0, -3.0], [4.0, -5.0, 9.0]]]> : tensor<2x2x3xf16>
  // expected-remark @+1 {{convolution_0 (2 x 6) becomes int8}}
  %y = linalg.conv_1d_ncw_fcw ins(%x, %w : tensor<1x2x8xf16>, tensor<2x2x3xf16>) outs(%zeros : tensor<1x2x6xf32>) -> tensor<1x2x6xf32>
  return %y : tensor<1x2x6xf32>
}
