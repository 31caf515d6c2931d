// RUN: %explain --hoist-quantize %s | FileCheck %s

// CHECK-LABEL: @one_input_and_several
// CHECK-SAME: (%[[X:.*]]: tensor<3xf32>, %[[Y:.*]]: tensor<4xf32>)
// CHECK-NEXT: %[[LEFT:.*]] = tensor.extract_slice %[[X]][0] [2] [2]
// CHECK-NEXT: %[[RIGHT:.*]] = tensor.extract_slice %[[Y]][1] [1] [2]
// CHECK-NEXT: %[[BOTH:.*]] = tensor.concat dim(0) %[[LEFT]], %[[RIGHT]]
// CHECK-NEXT: return %[[Y]], %[[BOTH]]
func.func @one_input_and_several(%x: tensor<3xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<3xf32>) {
  %cat = tensor.concat dim(0) %x, %y : (tensor<3xf32>, tensor<4xf32>) -> tensor<7xf32>
  // expected-remark @below {{fired: the slice now reads the cat's inputs}}
  %0 = tensor.extract_slice %cat[3] [4] [1] : tensor<7xf32> to tensor<4xf32>
  // expected-remark @below {{fired: the slice now reads the cat's inputs}}
  %1 = tensor.extract_slice %cat[0] [3] [2] : tensor<7xf32> to tensor<3xf32>
  return %0, %1 : tensor<4xf32>, tensor<3xf32>
}

// -----

// CHECK-LABEL: @cat_stays
// CHECK: %[[CAT:.*]] = tensor.concat
// CHECK-COUNT-2: tensor.extract_slice %[[CAT]]
func.func @cat_stays(%x: tensor<3xf32>, %at: index) -> (tensor<2xf32>, tensor<2xf32>, tensor<6xf32>) {
  %cat = tensor.concat dim(0) %x, %x : (tensor<3xf32>, tensor<3xf32>) -> tensor<6xf32>
  // expected-remark @below {{declined: the slice spans several inputs of a cat that is built anyway}}
  %0 = tensor.extract_slice %cat[2] [2] [1] : tensor<6xf32> to tensor<2xf32>
  // expected-remark @below {{declined: which inputs of the cat the slice reads is known only at run time}}
  %1 = tensor.extract_slice %cat[%at] [2] [1] : tensor<6xf32> to tensor<2xf32>
  return %0, %1, %cat : tensor<2xf32>, tensor<2xf32>, tensor<6xf32>
}
