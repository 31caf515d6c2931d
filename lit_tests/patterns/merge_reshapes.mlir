// RUN: %explain --eliminate-copies %s | FileCheck %s

// CHECK-LABEL: @back_onward_and_across
// CHECK-SAME: (%[[X:.*]]: tensor<4x3xf32>)
// CHECK-NEXT: %[[FLAT:.*]] = tensor.collapse_shape %[[X]]
// CHECK-NEXT: %[[ONWARD:.*]] = tensor.expand_shape %[[X]]
// CHECK-NEXT: %[[ACROSS:.*]] = tensor.expand_shape %[[FLAT]]
// CHECK-NEXT: return %[[X]], %[[ONWARD]], %[[ACROSS]]
func.func @back_onward_and_across(%x: tensor<4x3xf32>) -> (tensor<4x3xf32>, tensor<2x2x3xf32>, tensor<3x4xf32>) {
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<4x3xf32> into tensor<12xf32>
  // expected-remark @below {{fired: two reshapes were merged}}
  %0 = tensor.expand_shape %flat [[0, 1]] output_shape [4, 3] : tensor<12xf32> into tensor<4x3xf32>
  // expected-remark @below {{fired: two reshapes were merged}}
  %1 = tensor.expand_shape %flat [[0, 1, 2]] output_shape [2, 2, 3] : tensor<12xf32> into tensor<2x2x3xf32>
  // expected-remark @below {{declined: no single reshape does what the two do}}
  %2 = tensor.expand_shape %flat [[0, 1]] output_shape [3, 4] : tensor<12xf32> into tensor<3x4xf32>
  return %0, %1, %2 : tensor<4x3xf32>, tensor<2x2x3xf32>, tensor<3x4xf32>
}
