// RUN: %explain --hoist-quantize %s | FileCheck %s

// CHECK-LABEL: @axis_follows_a_transpose_and_a_broadcast
// CHECK-NEXT: quant.qcast {{.*}}tensor<2x2x!quant.uniform<i8:f32:1, {1.000000e+00,2.000000e+00}>>
// CHECK: linalg.broadcast ins(%{{.*}} : tensor<2x2xi8>)
// CHECK: linalg.transpose ins(%{{.*}} : tensor<2x2x2xi8>)
!q = !quant.uniform<i8:f32:1, {1.0, 2.0}>
func.func @axis_follows_a_transpose_and_a_broadcast(%x: tensor<2x2xf32>) -> tensor<2x2x2x!q> {
  %empty = tensor.empty() : tensor<2x2x2xf32>
  %0 = linalg.broadcast ins(%x : tensor<2x2xf32>) outs(%empty : tensor<2x2x2xf32>) dimensions = [0]
  %1 = linalg.transpose ins(%0 : tensor<2x2x2xf32>) outs(%empty : tensor<2x2x2xf32>) permutation = [1, 2, 0]
  // expected-remark @below {{fired: the quantize moved above the transpose}}
  // expected-remark @below {{fired: the quantize moved above the broadcast}}
  %q = quant.qcast %1 : tensor<2x2x2xf32> to tensor<2x2x2x!q>
  return %q : tensor<2x2x2x!q>
}

// -----

// CHECK-LABEL: @padded_max_pool
// CHECK: %[[LOWEST:.*]] = arith.constant -128 : i8
// CHECK: tensor.yield %[[LOWEST]]
// CHECK: linalg.fill ins(%[[LOWEST]]
// CHECK: linalg.pooling_nchw_max {{.*}} -> tensor<1x1x2x2xi8>
!q = !quant.uniform<i8:f32, 0.5:3>
func.func @padded_max_pool(%x: tensor<1x1x4x4xf32>) -> tensor<1x1x2x2x!q> {
  %least = arith.constant 0xFF800000 : f32
  %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %h: index, %w: index):
    tensor.yield %least : f32
  } : tensor<1x1x4x4xf32> to tensor<1x1x6x6xf32>
  %window = tensor.empty() : tensor<3x3xf32>
  %initial = arith.constant dense<0xFF800000> : tensor<1x1x2x2xf32>
  %pooled = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
      ins(%padded, %window : tensor<1x1x6x6xf32>, tensor<3x3xf32>)
      outs(%initial : tensor<1x1x2x2xf32>) -> tensor<1x1x2x2xf32>
  // expected-remark @below {{fired: the quantize moved above the max pool}}
  %q = quant.qcast %pooled : tensor<1x1x2x2xf32> to tensor<1x1x2x2x!q>
  return %q : tensor<1x1x2x2x!q>
}

// -----

// CHECK-LABEL: @mixed_axis
// CHECK-NEXT: tensor.expand_shape {{.*}}f32>
!q = !quant.uniform<i8:f32:1, {1.0, 2.0}>
func.func @mixed_axis(%x: tensor<6xf32>) -> tensor<3x2x!q> {
  %0 = tensor.expand_shape %x [[0, 1]] output_shape [3, 2] : tensor<6xf32> into tensor<3x2xf32>
  // expected-remark @below {{declined: the reshape mixes axis 1, along which the scales vary}}
  %q = quant.qcast %0 : tensor<3x2xf32> to tensor<3x2x!q>
  return %q : tensor<3x2x!q>
}

// -----

// CHECK-LABEL: @small_slice
// CHECK-NEXT: tensor.extract_slice {{.*}}f32>
!q = !quant.uniform<i8:f32, 1.0>
func.func @small_slice(%x: tensor<100xf32>) -> tensor<2x!q> {
  %0 = tensor.extract_slice %x[0] [2] [1] : tensor<100xf32> to tensor<2xf32>
  // expected-remark @below {{declined: quantizing before the slice would move more bytes}}
  %q = quant.qcast %0 : tensor<2xf32> to tensor<2x!q>
  return %q : tensor<2x!q>
}

// -----

// CHECK-LABEL: @zero_points_differ_under_a_pad
// CHECK: tensor.yield %{{.*}} : f32
!q = !quant.uniform<i8:f32:0, {1.0:1, 1.0:2}>
func.func @zero_points_differ_under_a_pad(%x: tensor<2x2xf32>) -> tensor<2x3x!q> {
  %zero = arith.constant 0.0 : f32
  %0 = tensor.pad %x low[0, 1] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<2x2xf32> to tensor<2x3xf32>
  // expected-remark @below {{declined: 0, which fills the pad, does not quantize to a single code}}
  %q = quant.qcast %0 : tensor<2x3xf32> to tensor<2x3x!q>
  return %q : tensor<2x3x!q>
}
