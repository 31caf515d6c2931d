// RUN: %explain --eliminate-copies %s | FileCheck %s

// CHECK-LABEL: @inside_and_across
// CHECK-SAME: (%[[X:.*]]: tensor<3xf32>)
// CHECK: %[[PADDED:.*]] = tensor.pad
// CHECK: %[[ACROSS:.*]] = tensor.extract_slice %[[PADDED]]
// CHECK-NEXT: return %[[X]], %[[ACROSS]]
func.func @inside_and_across(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<3xf32> to tensor<4xf32>
  // expected-remark @below {{fired: the slice no longer goes through the pad}}
  %0 = tensor.extract_slice %padded[1] [3] [1] : tensor<4xf32> to tensor<3xf32>
  // expected-remark @below {{declined: the slice reads some of the padding}}
  %1 = tensor.extract_slice %padded[0] [3] [1] : tensor<4xf32> to tensor<3xf32>
  return %0, %1 : tensor<3xf32>, tensor<3xf32>
}
