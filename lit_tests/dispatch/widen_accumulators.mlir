// RUN: %backend --widen-accumulators %s | FileCheck %s

// CHECK-LABEL: func @sum(
// CHECK: ins(%{{.*}} : tensor<8xf16>) outs(%{{.*}} : tensor<f32>)
// CHECK: arith.extf
// CHECK-NEXT: arith.addf {{.*}} : f32
// CHECK: arith.truncf {{.*}} : f32 to f16
func.func @sum(%x: tensor<8xf16>, %start: tensor<f16>) -> tensor<f16> {
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<8xf16>) outs(%start : tensor<f16>) dimensions = [0]
  return %sum : tensor<f16>
}

// -----

// Declined: a maximum never rounds.
// CHECK-LABEL: func @maximum(
// CHECK-NOT: f32
func.func @maximum(%x: tensor<8xf16>, %start: tensor<f16>) -> tensor<f16> {
  %max = linalg.reduce { arith.maximumf } ins(%x : tensor<8xf16>) outs(%start : tensor<f16>) dimensions = [0]
  return %max : tensor<f16>
}
