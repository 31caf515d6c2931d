// RUN: %explain --split-quantized-cat %s | FileCheck %s

// CHECK-LABEL: @two_groups_and_a_float_user
// CHECK: %[[FOR_A:.*]] = tensor.concat
// CHECK-NEXT: quant.qcast %[[FOR_A]] {{.*}}5.000000e-01
// CHECK-NEXT: quant.qcast %[[FOR_A]] {{.*}}5.000000e-01
// CHECK: %[[FOR_B:.*]] = tensor.concat
// CHECK-NEXT: quant.qcast %[[FOR_B]] {{.*}}2.500000e-01
// CHECK-NEXT: %[[ORIGINAL:.*]] = tensor.concat
// CHECK-NEXT: return {{.*}}, %[[ORIGINAL]] :
!a = !quant.uniform<i8:f32, 0.5>
!b = !quant.uniform<i8:f32, 0.25>
func.func @two_groups_and_a_float_user(%q: tensor<2x!a>, %y: tensor<2xf32>)
    -> (tensor<4x!a>, tensor<4x!a>, tensor<4x!b>, tensor<4xf32>) {
  %x = quant.dcast %q : tensor<2x!a> to tensor<2xf32>
  // expected-remark @below {{fired: a group of equal quantizes got its own copy of the cat}}
  %cat = tensor.concat dim(0) %x, %y : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %0 = quant.qcast %cat : tensor<4xf32> to tensor<4x!b>
  %1 = quant.qcast %cat : tensor<4xf32> to tensor<4x!a>
  %2 = quant.qcast %cat : tensor<4xf32> to tensor<4x!a>
  return %1, %2, %0, %cat : tensor<4x!a>, tensor<4x!a>, tensor<4x!b>, tensor<4xf32>
}

// -----

// The inner cat has no quantize of its own, and its float user keeps the original.
// CHECK-LABEL: @nested
// CHECK: %[[COPY:.*]] = tensor.concat
// CHECK-NEXT: %[[ORIGINAL:.*]] = tensor.concat
// CHECK-NEXT: %[[OUTER:.*]] = tensor.concat dim(0) %[[COPY]],
// CHECK-NEXT: %[[Q:.*]] = quant.qcast %[[OUTER]]
// CHECK-NEXT: return %[[Q]], %[[ORIGINAL]]
!a = !quant.uniform<i8:f32, 0.5>
func.func @nested(%q: tensor<2x!a>, %y: tensor<2xf32>) -> (tensor<6x!a>, tensor<4xf32>) {
  %x = quant.dcast %q : tensor<2x!a> to tensor<2xf32>
  %inner = tensor.concat dim(0) %x, %y : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  // expected-remark @below {{fired: a group of equal quantizes got its own copy of the cat}}
  %outer = tensor.concat dim(0) %inner, %y : (tensor<4xf32>, tensor<2xf32>) -> tensor<6xf32>
  %0 = quant.qcast %outer : tensor<6xf32> to tensor<6x!a>
  return %0, %inner : tensor<6x!a>, tensor<4xf32>
}

// -----

// CHECK-LABEL: @only_float_inputs
// CHECK-COUNT-1: tensor.concat
// CHECK-NOT: tensor.concat
!a = !quant.uniform<i8:f32, 0.5>
func.func @only_float_inputs(%x: tensor<2xf32>) -> (tensor<4x!a>, tensor<4xf32>) {
  // expected-remark @below {{declined: no input of the cat is dequantized}}
  %cat = tensor.concat dim(0) %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %0 = quant.qcast %cat : tensor<4xf32> to tensor<4x!a>
  return %0, %cat : tensor<4x!a>, tensor<4xf32>
}
