// RUN: pipeline opt --quantize-model="layers=*:int4" %s 2>&1 | FileCheck %s

// CHECK: these run first: import-model
// CHECK: quant.dcast {{.*}}!quant.uniform<i4:f32
// CHECK: linalg.matmul
func.func @f(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = stablehlo.constant dense<[[1.0, -2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %y = stablehlo.dot %x, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}
