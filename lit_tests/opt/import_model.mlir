// RUN: pipeline opt %s --import-model --optimize | FileCheck %s

// StableHLO adds the zero point before it rounds, and the quantize keeps that mark as it moves.
// CHECK-LABEL: @stablehlo
// CHECK-NEXT: quant.qcast %arg0 {pipeline.zero_first} : tensor<2x3xf32>
// CHECK: linalg.{{.*}} ins(%{{.*}} : tensor<2x3xi8>)
!q = tensor<3x2x!quant.uniform<i8:f32, 0.5:3>>
func.func @stablehlo(%x: tensor<2x3xf32>) -> !q {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = stablehlo.uniform_quantize %0 : (tensor<3x2xf32>) -> !q
  return %1 : !q
}

// CHECK-LABEL: @tosa
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<?xi32>)
func.func @tosa(%x: tensor<?xi32>) -> tensor<?xi32> {
  %0 = tosa.abs %x : (tensor<?xi32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}
