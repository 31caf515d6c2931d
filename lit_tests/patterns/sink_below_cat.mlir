// RUN: %explain --sink-dequantize %s | FileCheck %s

// CHECK-LABEL: @scales_are_joined
// CHECK: tensor.concat {{.*}} -> tensor<4xi8>
// CHECK: quant.dcast {{.*}}{1.000000e+00,2.000000e+00,4.000000e+00,8.000000e+00}
!a = !quant.uniform<i8:f32:0, {1.0, 2.0}>
!b = !quant.uniform<i8:f32:0, {4.0, 8.0}>
func.func @scales_are_joined(%a: tensor<2x!a>, %b: tensor<2x!b>) -> tensor<4xf32> {
  %x = quant.dcast %a : tensor<2x!a> to tensor<2xf32>
  %y = quant.dcast %b : tensor<2x!b> to tensor<2xf32>
  // expected-remark @below {{fired: the cat now joins codes}}
  %cat = tensor.concat dim(0) %x, %y : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %cat : tensor<4xf32>
}

// -----

// CHECK-LABEL: @other_zero_point
// CHECK: tensor.concat {{.*}} -> tensor<4xf32>
!a = !quant.uniform<i8:f32, 1.0>
!b = !quant.uniform<i8:f32, 1.0:1>
func.func @other_zero_point(%a: tensor<2x!a>, %b: tensor<2x!b>) -> tensor<4xf32> {
  %x = quant.dcast %a : tensor<2x!a> to tensor<2xf32>
  %y = quant.dcast %b : tensor<2x!b> to tensor<2xf32>
  // expected-remark @below {{declined: the cat's inputs have different parameters}}
  %cat = tensor.concat dim(0) %x, %y : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %cat : tensor<4xf32>
}
