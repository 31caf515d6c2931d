// RUN: %backend --target adreno --pad-channels %s | FileCheck %s
// RUN: %backend --target apple --pad-channels %s | FileCheck %s --check-prefix=APPLE

// Declined: without packed dot products, a word of bytes is no use.
// APPLE-NOT: "padded channels"

// Rows of 3 bytes become rows of 4, and each column of weights gains a zero.
// CHECK-LABEL: func @ragged(
// CHECK: outs(%{{.*}} : tensor<32768x4xi8>) {{.*}}"padded channels"
// CHECK: arith.constant dense<{{.*}}[-45, -25, -5, 0], {{.*}}> : tensor<1x8x4xi8>
// CHECK: ins({{.*}} : tensor<1x32768x1x4xi8>, tensor<1x8x1x4xi8>) {{.*}}"contraction"
func.func @ragged(%x: tensor<32768x3xi8>) -> tensor<32768x8xi32> {
  %weights = arith.constant dense<[[-45, -35, -25, -15, -5, 5, 15, 25], [-25, -15, -5, 5, 15, 25, 35, 45], [-5, 5, 15, 25, 35, 45, 55, 65]]> : tensor<3x8xi8>
  %zeros = arith.constant dense<0> : tensor<32768x8xi32>
  %y = linalg.matmul ins(%x, %weights : tensor<32768x3xi8>, tensor<3x8xi8>) outs(%zeros : tensor<32768x8xi32>) -> tensor<32768x8xi32>
  return %y : tensor<32768x8xi32>
}

// Declined: the weights are not constant.
// CHECK-LABEL: func @varying(
// CHECK-NOT: "padded channels"
func.func @varying(%x: tensor<32768x3xi8>, %weights: tensor<3x8xi8>) -> tensor<32768x8xi32> {
  %zeros = arith.constant dense<0> : tensor<32768x8xi32>
  %y = linalg.matmul ins(%x, %weights : tensor<32768x3xi8>, tensor<3x8xi8>) outs(%zeros : tensor<32768x8xi32>) -> tensor<32768x8xi32>
  return %y : tensor<32768x8xi32>
}
