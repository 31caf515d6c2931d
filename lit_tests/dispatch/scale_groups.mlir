// RUN: %backend --target amd --scale-groups %s | FileCheck %s

#weight = affine_map<(k, n) -> (k, n)>
#group = affine_map<(k, n) -> (k floordiv 32, n)>
!codes = tensor<64x8xi8>
!table = tensor<2x8xf32>
!weights = tensor<64x8xf32>

func.func private @decode(%codes: !codes, %scales: !table, %minimums: !table) -> !weights {
  %empty = tensor.empty() : !weights
  %weights = linalg.generic {indexing_maps = [#weight, #group, #group, #weight], iterator_types = ["parallel", "parallel"]}
      ins(%codes, %scales, %minimums : !codes, !table, !table) outs(%empty : !weights) {
  ^bb0(%code: i8, %scale: f32, %minimum: f32, %_: f32):
    %level = arith.sitofp %code : i8 to f32
    %scaled = arith.mulf %level, %scale : f32
    %weight = arith.subf %scaled, %minimum : f32
    linalg.yield %weight : f32
  } -> !weights
  return %weights : !weights
}

// The contraction takes the levels in two groups of 32, then the scales, and the minimums as negative offsets.
// CHECK-LABEL: func @one_row(
// CHECK: arith.negf
// CHECK: ins({{.*}} : tensor<1x1x2x32xf32>, tensor<1x8x2x32xf32>, tensor<1x8x2xf32>, tensor<1x8x2xf32>) {{.*}}"contraction"
func.func @one_row(%x: tensor<1x64xf32>, %codes: !codes, %scales: !table, %minimums: !table) -> tensor<1x8xf32> {
  %weights = call @decode(%codes, %scales, %minimums) : (!codes, !table, !table) -> !weights
  %zeros = arith.constant dense<0.0> : tensor<1x8xf32>
  %y = linalg.matmul ins(%x, %weights : tensor<1x64xf32>, !weights) outs(%zeros : tensor<1x8xf32>) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}

// Declined: a weight that is decoded once serves many rows.
// CHECK-LABEL: func @many_rows(
// CHECK: ins({{.*}} : tensor<1x16x1x64xf32>, tensor<1x8x1x64xf32>) {{.*}}"contraction"
func.func @many_rows(%x: tensor<16x64xf32>, %codes: !codes, %scales: !table, %minimums: !table) -> tensor<16x8xf32> {
  %weights = call @decode(%codes, %scales, %minimums) : (!codes, !table, !table) -> !weights
  %zeros = arith.constant dense<0.0> : tensor<16x8xf32>
  %y = linalg.matmul ins(%x, %weights : tensor<16x64xf32>, !weights) outs(%zeros : tensor<16x8xf32>) -> tensor<16x8xf32>
  return %y : tensor<16x8xf32>
}
