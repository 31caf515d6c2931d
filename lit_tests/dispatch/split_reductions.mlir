// RUN: %backend --target amd --split-reductions %s | FileCheck %s

// One sum of 65,536 becomes 32 sums of 2,048, and a sum of those.
// CHECK-LABEL: func @one_long_row(
// CHECK: ins(%{{.*}} : tensor<1x32x2048xf32>) outs(%{{.*}} : tensor<1x32xf32>)
// CHECK: ins(%{{.*}} : tensor<1x32xf32>) outs(%{{.*}} : tensor<1xf32>)
func.func @one_long_row(%x: tensor<65536xf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<65536xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %sum : tensor<f32>
}

// -----

// Split-K: the parts become the contraction's batch.
// CHECK-LABEL: func @deep_matmul(
// CHECK: ins({{.*}} : tensor<16x16x1x256xf32>, tensor<16x16x1x256xf32>) {{.*}}pipeline.role = "contraction"
// CHECK: ins(%{{.*}} : tensor<1x16x16x16xf32>) outs(%{{.*}} : tensor<1x16x16xf32>)
func.func @deep_matmul(%a: tensor<16x4096xf32>, %b: tensor<4096x16xf32>) -> tensor<16x16xf32> {
  %zeros = arith.constant dense<0.0> : tensor<16x16xf32>
  %y = linalg.matmul ins(%a, %b : tensor<16x4096xf32>, tensor<4096x16xf32>)
    outs(%zeros : tensor<16x16xf32>) -> tensor<16x16xf32>
  return %y : tensor<16x16xf32>
}

// -----

// Declined: 256 rows fill the device as they are.
// CHECK-LABEL: func @many_rows(
// CHECK: ins(%{{.*}} : tensor<256x65536xf32>) outs(%{{.*}} : tensor<256xf32>)
// CHECK-NOT: "reduction"
func.func @many_rows(%x: tensor<256x65536xf32>) -> tensor<256xf32> {
  %zeros = arith.constant dense<0.0> : tensor<256xf32>
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<256x65536xf32>) outs(%zeros : tensor<256xf32>) dimensions = [1]
  return %sums : tensor<256xf32>
}
