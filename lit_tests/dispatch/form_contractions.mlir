// RUN: %backend --form-contractions %s | FileCheck %s

!in = !quant.uniform<i8:f32, 0.5:3>
!weights = !quant.uniform<i8:f32, 0.25>

// Both sides are codes, so the sum is in i32. The zero point times the weights' sums, and the scales, follow.
// CHECK-LABEL: func @integers(
// CHECK: linalg.generic {{.*}} ins({{.*}} : tensor<1x2x1x4xi8>, tensor<1x2x1x4xi8>) outs({{.*}} : tensor<1x2x2xi32>)
// CHECK-SAME: pipeline.role = "contraction"
// CHECK: arith.muli
// CHECK-NEXT: arith.addi
// CHECK: arith.constant dense<{{\[\[\[}}0], [105]]]> : tensor<1x2x1xi32>
// CHECK: arith.subi
// CHECK: arith.sitofp
// CHECK-COUNT-2: arith.mulf
func.func @integers(%codes: tensor<2x4xi8>) -> tensor<2x2xf32> {
  %0 = quant.scast %codes : tensor<2x4xi8> to tensor<2x4x!in>
  %x = quant.dcast %0 : tensor<2x4x!in> to tensor<2x4xf32>
  %bits = arith.constant dense<[[100, 2], [-100, 4], [1, 100], [-1, -1]]> : tensor<4x2xi8>
  %1 = quant.scast %bits : tensor<4x2xi8> to tensor<4x2x!weights>
  %w = quant.dcast %1 : tensor<4x2x!weights> to tensor<4x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x4xf32>, tensor<4x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// -----

!weights = !quant.uniform<i8:f32, 0.25>

// The input is float, so the sum is too. The weights' codes fit four bits, and are stored in those.
// CHECK-LABEL: func @packed_weights(
// CHECK: arith.constant {{.*}} : tensor<1x2x4xi4>
// CHECK: linalg.generic {{.*}} ins({{.*}} : tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>) outs({{.*}} : tensor<1x2x2xf32>)
// CHECK-SAME: pipeline.role = "contraction"
func.func @packed_weights(%x: tensor<2x4xf32>) -> tensor<2x2xf32> {
  %bits = arith.constant dense<[[7, 2], [-8, 4], [1, 0], [-1, -1]]> : tensor<4x2xi8>
  %1 = quant.scast %bits : tensor<4x2xi8> to tensor<4x2x!weights>
  %w = quant.dcast %1 : tensor<4x2x!weights> to tensor<4x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x4xf32>, tensor<4x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// -----

// A convolution has 3 × 3 output pixels as rows, 2 filters as columns, and 9 taps of 8 channels.
// CHECK-LABEL: func @convolution(
// CHECK: ins({{.*}} : tensor<1x9x9x8xf32>, tensor<1x2x9x8xf32>) {{.*}}pipeline.role = "contraction"
func.func @convolution(%x: tensor<1x8x5x5xf32>, %filters: tensor<2x8x3x3xf32>) -> tensor<1x2x3x3xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x2x3x3xf32>
  %y = linalg.conv_2d_nchw_fchw ins(%x, %filters : tensor<1x8x5x5xf32>, tensor<2x8x3x3xf32>)
    outs(%zeros : tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xf32>
  return %y : tensor<1x2x3x3xf32>
}

// -----

// Declined: a dot product reuses nothing, and a tile has no 64-bit accumulator. Both stay reductions.
// CHECK-LABEL: func @declined(
// CHECK-NOT: "contraction"
func.func @declined(%x: tensor<8xf32>, %start: tensor<f32>, %a: tensor<2x2xi64>) -> (tensor<f32>, tensor<2x2xi64>) {
  %dot = linalg.dot ins(%x, %x : tensor<8xf32>, tensor<8xf32>) outs(%start : tensor<f32>) -> tensor<f32>
  %wide = linalg.matmul ins(%a, %a : tensor<2x2xi64>, tensor<2x2xi64>) outs(%a : tensor<2x2xi64>) -> tensor<2x2xi64>
  return %dot, %wide : tensor<f32>, tensor<2x2xi64>
}
