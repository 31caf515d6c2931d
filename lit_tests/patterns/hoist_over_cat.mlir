// RUN: %explain --hoist-quantize %s | FileCheck %s

// CHECK-LABEL: @scales_are_sliced
// CHECK-SAME: (%[[X:.*]]: tensor<1x2xf32>, %[[Y:.*]]: tensor<2x2xf32>)
// CHECK: quant.qcast %[[X]] {pipeline.reciprocal} : {{.*}}!quant.uniform<i8:f32, 1.000000e+00:1>
// CHECK: quant.qcast %[[Y]] {pipeline.reciprocal} : {{.*}}!quant.uniform<i8:f32:0, {2.000000e+00:2,4.000000e+00:3}>
// CHECK: %[[CAT:.*]] = tensor.concat {{.*}} -> tensor<3x2xi8>
// CHECK-NEXT: return %[[CAT]]
!q = !quant.uniform<i8:f32:0, {1.0:1, 2.0:2, 4.0:3}>
func.func @scales_are_sliced(%x: tensor<1x2xf32>, %y: tensor<2x2xf32>) -> tensor<3x2xi8> {
  %cat = tensor.concat dim(0) %x, %y : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  // expected-remark @below {{fired: the cat now joins codes}}
  %q = quant.qcast %cat {pipeline.reciprocal} : tensor<3x2xf32> to tensor<3x2x!q>
  %codes = quant.scast %q : tensor<3x2x!q> to tensor<3x2xi8>
  return %codes : tensor<3x2xi8>
}

// -----

// CHECK-LABEL: @an_input_ends_inside_a_block
// CHECK: tensor.concat {{.*}} -> tensor<8xf32>
!q = !quant.uniform<i8:f32:{0:4}, {1.0, 2.0}>
func.func @an_input_ends_inside_a_block(%x: tensor<5xf32>, %y: tensor<3xf32>) -> tensor<8x!q> {
  %cat = tensor.concat dim(0) %x, %y : (tensor<5xf32>, tensor<3xf32>) -> tensor<8xf32>
  // expected-remark @below {{declined: the cat's inputs do not match the blocks of axis 0}}
  %q = quant.qcast %cat : tensor<8xf32> to tensor<8x!q>
  return %q : tensor<8x!q>
}

// -----

// CHECK-LABEL: @shared
// CHECK: tensor.concat {{.*}} -> tensor<4xf32>
// CHECK-NOT: tensor.concat
!q = !quant.uniform<i8:f32, 1.0>
func.func @shared(%x: tensor<2xf32>) -> (tensor<4x!q>, tensor<4xf32>) {
  %cat = tensor.concat dim(0) %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  // expected-remark @below {{declined: the cat has other users}}
  %q = quant.qcast %cat : tensor<4xf32> to tensor<4x!q>
  return %q, %cat : tensor<4x!q>, tensor<4xf32>
}
