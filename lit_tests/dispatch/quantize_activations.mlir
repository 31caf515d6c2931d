// RUN: %backend --target adreno --quantize-activations %s | FileCheck %s --check-prefixes=CHECK,FAST
// RUN: %backend --target apple --quantize-activations %s | FileCheck %s --check-prefixes=CHECK,SLOW

!input = tensor<16x64xf32>
!codes = tensor<64x8x!quant.uniform<i4:f32:{0:32, 1:8}, {{0.5}, {0.25}}>>
!weights = tensor<64x8xf32>
!result = tensor<16x8xf32>

// The input gets a scale for each 32. The contraction takes both sides' bytes, and then their scales.
// CHECK-LABEL: func @asked(
// CHECK: arith.maxsi
// CHECK: math.roundeven
// CHECK: ins({{.*}} : tensor<1x16x2x32xi8>, tensor<1x8x2x32xi8>, tensor<1x8x2xf32>, tensor<1x16x2xf32>) {{.*}}"contraction"
func.func @asked(%x: !input, %codes: !codes) -> !result {
  %weights = quant.dcast %codes : !codes to !weights
  %zeros = arith.constant dense<0.0> : !result
  %y = linalg.matmul {pipeline.int8} ins(%x, %weights : !input, !weights) outs(%zeros : !result) -> !result
  return %y : !result
}

// The model has such codes itself.
// CHECK-LABEL: func @given(
// CHECK-NOT: math.roundeven
// CHECK: ins({{.*}} : tensor<1x16x2x32xi8>, tensor<1x8x2x32xi8>, tensor<1x8x2xf32>, tensor<1x16x2xf32>) {{.*}}"contraction"
func.func @given(%bytes: tensor<16x64xi8>, %scales: tensor<16x2xf32>, %codes: !codes) -> !result {
  %empty = tensor.empty() : !input
  %x = linalg.generic {iterator_types = ["parallel", "parallel"], indexing_maps = [
      affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m, k floordiv 32)>, affine_map<(m, k) -> (m, k)>]}
      ins(%bytes, %scales : tensor<16x64xi8>, tensor<16x2xf32>) outs(%empty : !input) {
  ^bb0(%code: i8, %scale: f32, %old: f32):
    %0 = arith.sitofp %code : i8 to f32
    %1 = arith.mulf %0, %scale : f32
    linalg.yield %1 : f32
  } -> !input
  %weights = quant.dcast %codes : !codes to !weights
  %zeros = arith.constant dense<0.0> : !result
  %y = linalg.matmul ins(%x, %weights : !input, !weights) outs(%zeros : !result) -> !result
  return %y : !result
}

// Declined: nothing allows it.
// CHECK-LABEL: func @not_asked(
// CHECK-NOT: math.roundeven
func.func @not_asked(%x: !input, %codes: !codes) -> !result {
  %weights = quant.dcast %codes : !codes to !weights
  %zeros = arith.constant dense<0.0> : !result
  %y = linalg.matmul ins(%x, %weights : !input, !weights) outs(%zeros : !result) -> !result
  return %y : !result
}

// Declined: the weights are not integers.
// CHECK-LABEL: func @float_weights(
// CHECK-NOT: math.roundeven
func.func @float_weights(%x: !input, %weights: !weights) -> !result {
  %zeros = arith.constant dense<0.0> : !result
  %y = linalg.matmul {pipeline.int8} ins(%x, %weights : !input, !weights) outs(%zeros : !result) -> !result
  return %y : !result
}

// -----

!codes = tensor<64x8x!quant.uniform<i8:f32, 0.5>>
!weights = tensor<64x8xf32>

module attributes {pipeline.int8_if_faster} {
  // Apple's GPUs have no packed dot product.
  // CHECK-LABEL: func @prompt(
  // FAST: math.roundeven
  // SLOW-NOT: math.roundeven
  func.func @prompt(%x: tensor<16x64xf32>, %codes: !codes) -> tensor<16x8xf32> {
    %weights = quant.dcast %codes : !codes to !weights
    %zeros = arith.constant dense<0.0> : tensor<16x8xf32>
    %y = linalg.matmul ins(%x, %weights : tensor<16x64xf32>, !weights) outs(%zeros : tensor<16x8xf32>) -> tensor<16x8xf32>
    return %y : tensor<16x8xf32>
  }

  // Declined: one row waits for its weights in any case.
  // CHECK-LABEL: func @one_row(
  // CHECK-NOT: math.roundeven
  func.func @one_row(%x: tensor<1x64xf32>, %codes: !codes) -> tensor<1x8xf32> {
    %weights = quant.dcast %codes : !codes to !weights
    %zeros = arith.constant dense<0.0> : tensor<1x8xf32>
    %y = linalg.matmul ins(%x, %weights : tensor<1x64xf32>, !weights) outs(%zeros : tensor<1x8xf32>) -> tensor<1x8xf32>
    return %y : tensor<1x8xf32>
  }
}
